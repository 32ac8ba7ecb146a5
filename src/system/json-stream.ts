import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { parseJsonLine, toJsonLine } from "../core/json-lines.ts";

/** Calls `handle` for each JSON line. An incomplete last line, left by a writer that died, is dropped. */
export function onJsonLine<T>(input: Readable, handle: (value: T) => void): void {
  createInterface({ input, crlfDelay: Infinity })
    .on("error", () => input.destroy())
    .on("line", (line) => {
      const value = parseJsonLine<T>(line);
      if (value !== undefined) handle(value);
    });
}

/** Sends all that is written in one turn of the event loop together, which saves a system call for each message. */
export function jsonLineWriter<T>(output: Writable): (value: T) => void {
  let batch = "";
  const flush = (): void => {
    if (output.writable) output.write(batch);
    batch = "";
  };
  return (value) => {
    if (batch === "") setImmediate(flush);
    batch += toJsonLine(value);
  };
}
