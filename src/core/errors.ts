/** `usage`: the request was wrong and nothing was started. `service`: Deputy itself could not do its part. */
export type ErrorKind = "usage" | "service";

/** Its message is one line that names the cause and the cure. */
export class DeputyError extends Error {
  override readonly name: string = "DeputyError";
  readonly kind: ErrorKind;

  constructor(message: string, kind: ErrorKind = "usage", options?: ErrorOptions) {
    super(message, options);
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

export const SQLITE_CODES = { busy: 5, ioError: 10, corrupt: 11, full: 13, cannotOpen: 14, notADatabase: 26 };

/** SQLite's primary result code, or 0 for an error of another kind. */
export const sqliteCodeOf = (error: unknown): number =>
  ((error as { errcode?: number } | undefined)?.errcode ?? 0) & 0xff;

export function isDiskFull(error: unknown): boolean {
  return ["ENOSPC", "EDQUOT"].includes(codeOf(error) ?? "") || sqliteCodeOf(error) === SQLITE_CODES.full;
}

export function isCorruptDatabase(error: unknown): boolean {
  return [SQLITE_CODES.corrupt, SQLITE_CODES.notADatabase].includes(sqliteCodeOf(error));
}
