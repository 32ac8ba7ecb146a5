import { readFileSync, statSync } from "node:fs";
import { isatty } from "node:tty";
import { getNodeValue } from "jsonc-parser";
import { readBounded } from "../client/attachments.ts";
import { checkInputSize } from "../core/api.ts";
import { DeputyError, messageOf } from "../core/errors.ts";
import { parseJsonc } from "../core/jsonc.ts";
import { decodeText } from "../core/text.ts";
import { note } from "./output.ts";

const SILENCE_MS = 2000;

/** Splits the arguments of `deputy run`, and adds piped input to the task. */
export async function readTask(words: string[]): Promise<{ task: string; attach: string[] }> {
  const isFile = (word: string): boolean => /^@./.test(word);
  const parts = [words.filter((word) => !isFile(word)).join(" "), await readPipe()];
  return {
    task: parts.filter((part) => part.trim() !== "").join("\n\n"),
    attach: words.filter(isFile).map((word) => word.slice(1)),
  };
}

async function readPipe(): Promise<string> {
  if (isatty(0)) return "";
  const silence = setTimeout(
    () => note("deputy: Waiting for standard input to end. If you have nothing to send, add </dev/null."),
    SILENCE_MS,
  );
  async function* chunks(): AsyncGenerator<Buffer> {
    for await (const chunk of process.stdin) {
      clearTimeout(silence);
      yield chunk;
    }
  }
  try {
    // A diff or a log often holds a few bytes in some other encoding, and is still worth reading.
    const text = new TextDecoder().decode(await readBounded(chunks()));
    if (text.includes("\0"))
      throw new DeputyError("The piped input is binary or UTF-16. Pipe UTF-8 text, and pass an image as @file.");
    return text;
  } finally {
    clearTimeout(silence);
  }
}

export function readJsonFile(path: string): unknown {
  let bytes: Buffer;
  try {
    checkInputSize(statSync(path).size, path);
    bytes = readFileSync(path);
  } catch (error) {
    throw new DeputyError(`Cannot read ${path}: ${messageOf(error)}`);
  }
  return getNodeValue(parseJsonc(decodeText(bytes, path), path) ?? { type: "null", offset: 0, length: 0, value: null });
}
