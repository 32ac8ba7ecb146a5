/** `usage`: the request was wrong and nothing was started. `service`: Deputy itself could not do its part. */
export type ErrorKind = "usage" | "service";

/** Its message is one line that names the cause and the cure. */
export class DeputyError extends Error {
  override readonly name: string = "DeputyError";
  readonly kind: ErrorKind;

  constructor(message: string, kind: ErrorKind = "usage") {
    super(message);
    this.kind = kind;
  }
}

/** Told by its kind and not by its class, of which each bundle has a copy of its own. */
export function isUsageError(error: unknown): error is DeputyError {
  return (error as DeputyError | undefined)?.kind === "usage";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}
