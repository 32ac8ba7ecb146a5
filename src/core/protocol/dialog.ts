/** What an extension asks in a worker's session, as Pi's `ctx.ui` takes it. */
export interface DialogRequest {
  method: "confirm" | "select" | "input" | "editor";
  title: string;
  /** The message of `confirm`, the placeholder of `input`, or the first text of `editor`. */
  text?: string;
  options?: string[];
}

/** A dialog that waits for a person. */
export interface Dialog extends DialogRequest {
  id: string;
  run: string;
  /** Who asks, in words. */
  worker: string;
}

/** Undefined declines. */
export type DialogAnswer = string | boolean | undefined;
