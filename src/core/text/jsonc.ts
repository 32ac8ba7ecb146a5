import { type Node, type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import { DeputyError } from "../errors.ts";

export function errorAt(text: string, path: string, offset: number, message: string): DeputyError {
  return new DeputyError(`${path}:${text.slice(0, offset).split(/\r\n?|\n/).length}: ${message}`);
}

/** Parses JSON with comments and trailing commas. Returns undefined for an empty text. */
export function parseJsonc(text: string, path: string): Node | undefined {
  const errors: ParseError[] = [];
  const tree = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  if (!errors[0]) return tree;
  const words = printParseErrorCode(errors[0].error).replace(/\B[A-Z]/g, " $&");
  throw errorAt(text, path, errors[0].offset, `not valid JSON: ${words.toLowerCase()}.`);
}
