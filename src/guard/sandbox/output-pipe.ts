import { closeSync, constants, fstatSync, openSync, readSync } from "node:fs";
import { tryOr } from "../../system/files.ts";

/** No pipe holds more, so one read takes all that has been written. */
const buffer = Buffer.allocUnsafeSlow(2 ** 20);
/** What a pipe holds on macOS. After a read of this size, the writer may have been waiting to write more. */
const FULL_BYTES = 8192;
const REFILL_MS = 0.5;
/** The pause between two reads is this share of the time for which the pipe has been silent. */
const PAUSE = { share: 0.05, longestMs: 100 };

/**
 * The named pipe that a command prints to. It is polled, because macOS tells an event loop neither of a large write to
 * such a pipe nor of its end.
 */
export class OutputPipe {
  #descriptor: number | undefined;
  #onData: ((data: Buffer) => void) | undefined;
  #printedAt = 0;
  #fullAt = -Infinity;

  constructor(path: string) {
    this.#descriptor = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
    if (fstatSync(this.#descriptor).isFIFO()) return;
    this.close();
    throw new Error("The sandbox's pipe was replaced.");
  }

  /** Reads until the pipe is closed or has no writer left. Call it once it has a writer. */
  follow(onData: (data: Buffer) => void, onEnd: () => void): void {
    this.#onData = onData;
    this.#printedAt = performance.now();
    // Read once per turn of the event loop, so that heavy output does not stall the host's other runs.
    const poll = (): void => {
      this.#read();
      const now = performance.now();
      if (this.#descriptor === undefined) onEnd();
      else if (now - this.#fullAt < REFILL_MS) setImmediate(poll);
      else setTimeout(poll, Math.min(Math.ceil((now - this.#printedAt) * PAUSE.share), PAUSE.longestMs));
    };
    setImmediate(poll);
  }

  /** Passes on the rest of the output. Later output is dropped, as closing would kill a background job at its next write. */
  finish(): void {
    this.#read();
    this.#onData = undefined;
  }

  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }

  #read(): void {
    const descriptor = this.#descriptor;
    const length = descriptor === undefined ? undefined : tryOr(undefined, () => readSync(descriptor, buffer));
    if (length === 0) this.close();
    if (!length) return;
    this.#onData?.(Buffer.from(buffer.subarray(0, length)));
    this.#printedAt = performance.now();
    if (length >= FULL_BYTES) this.#fullAt = this.#printedAt;
  }
}
