import { stripVTControlCharacters } from "node:util";
import { DeputyError } from "../errors.ts";

export function decodeText(bytes: Uint8Array, source: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new DeputyError(`${source} is not UTF-8 text. Save it as UTF-8.`);
  }
}

export function clip(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length - 1).toWellFormed()}…`;
}

/** Removes escape sequences and control characters. Tabs and line feeds stay. */
export function stripControls(text: string): string {
  return stripVTControlCharacters(text).replace(/[^\P{Cc}\t\n]|[\u202a-\u202e\u2066-\u2069]/gu, "");
}

export function oneLine(text: string, length = 500): string {
  const start = text.trimStart().slice(0, length * 4);
  return clip(stripControls(start).replace(/\s+/g, " ").trim(), length);
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first few names of a list. */
export function formatList(names: string[], most = 10): string {
  const more = names.length > most ? ` and ${names.length - most} more` : "";
  return oneLine(names.slice(0, most).join(", "), 600) + more;
}

/** A git patch without the encoded bytes of its binary files. */
export const withoutBinaryPatches = (patch: string): string =>
  patch.replace(/(?<=\n)GIT binary patch\n.*?\n\n.*?\n\n/gs, "A binary file has changed.\n");

/** The text as one word of a POSIX shell. */
export const shellQuote = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
