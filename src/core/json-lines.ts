import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";

/** U+2028 and U+2029 are escaped because line readers, Node's among them, break lines there. */
export function toJsonLine(value: unknown): string {
  return `${JSON.stringify(value).replace(/[\u2028\u2029]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`)}\n`;
}

/** A last line that was torn by the writer's death is dropped. */
export function onJsonLine<T>(input: Readable, handle: (value: T) => void): void {
  createInterface({ input, crlfDelay: Infinity })
    .on("error", () => input.destroy())
    .on("line", (line) => {
      const value = parseJsonLine<T>(line);
      if (value !== undefined) handle(value);
    });
}

export function parseJsonLine<T>(line: string): T | undefined {
  try {
    return JSON.parse(line) as T;
  } catch {
    return undefined;
  }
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
