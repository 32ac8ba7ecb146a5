import { readFileSync, statSync } from "node:fs";
import { getNodeValue } from "jsonc-parser";
import { DeputyError, messageOf } from "../core/errors.ts";
import { checkInputSize } from "../core/protocol/api.ts";
import { parseJsonc } from "../core/text/jsonc.ts";
import { decodeText } from "../core/text/text.ts";

export function readTextFile(path: string): string {
  let bytes: Buffer;
  try {
    checkInputSize(statSync(path).size, path);
    bytes = readFileSync(path);
  } catch (error) {
    throw new DeputyError(`Cannot read ${path}: ${messageOf(error)}`);
  }
  return decodeText(bytes, path);
}

export function readJsonFile(path: string): unknown {
  const tree = parseJsonc(readTextFile(path), path);
  return tree ? getNodeValue(tree) : null;
}
