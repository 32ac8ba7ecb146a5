import { existsSync } from "node:fs";
import { isatty } from "node:tty";
import { DeputyError } from "../core/errors.ts";
import { readBounded } from "../system/attachments.ts";
import { note } from "./output.ts";

const SILENCE_MS = 2000;

/** Splits the arguments of `deputy run`, and adds piped input to the task. */
export async function readTask(words: string[]): Promise<{ task: string; attach: string[]; pipedAt?: number }> {
  const isFile = (word: string): boolean => /^@./.test(word);
  // Decode leniently: a diff or a log often holds a few bytes in another encoding.
  const piped = new TextDecoder().decode(await readPipe());
  if (piped.includes("\0"))
    throw new DeputyError("The piped input is binary or UTF-16. Pipe UTF-8 text, and pass an image as @file.");
  const parts = [words.filter((word) => !isFile(word)).join(" "), piped].filter((part) => part.trim() !== "");
  return {
    task: parts.join("\n\n"),
    pipedAt: parts.length > 1 ? parts[0]?.length : undefined,
    attach: words.filter(isFile).map((word) => word.slice(1)),
  };
}

async function readPipe(): Promise<Buffer> {
  if (isatty(0)) return Buffer.alloc(0);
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
  return await readBounded(chunks()).finally(() => clearTimeout(silence));
}

/** Reads paths from standard input, one per line or separated by NULs as from `find -print0`. */
export async function readList(areItems = false): Promise<string[]> {
  const list = new TextDecoder().decode(await readPipe());
  return list
    .split(list.includes("\0") ? "\0" : /\r?\n/)
    .filter((name) => name.trim() !== "")
    .map((name) => (areItems ? name.trim() : unquoted(name)));
}

/** Git writes a name with unusual characters as a C string. */
function unquoted(name: string): string {
  if (!/^".*\\.*"$/.test(name) || existsSync(name)) return name;
  const bytes = Buffer.from(name.slice(1, -1))
    .toString("latin1")
    .replace(/\\([0-7]{3}|.)/g, (_all, code: string) =>
      code.length === 3 ? String.fromCharCode(Number.parseInt(code, 8)) : ({ t: "\t", n: "\n" }[code] ?? code),
    );
  return Buffer.from(bytes, "latin1").toString();
}
