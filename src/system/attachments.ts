import { createReadStream } from "node:fs";
import { resolve } from "node:path";
import { codeOf, DeputyError, messageOf } from "../core/errors.ts";
import { type Caller, checkInputSize } from "../core/protocol/api.ts";
import type { Attachment } from "../core/run/plan.ts";
import { decodeText } from "../core/text/text.ts";
import { expandHome } from "./locations.ts";

/** The formats that providers take, by their first bytes. */
const IMAGE_SIGNATURES: [mimeType: string, signature: RegExp][] = [
  ["image/png", /^89504e470d0a1a0a/],
  ["image/jpeg", /^ffd8ff/],
  ["image/gif", /^474946383[79]61/],
  ["image/webp", /^52494646.{8}57454250/],
];

export const WHOLE_INPUT = "The task with its files";

/** Reads to the end, but gives up as soon as the input is too large. `taken` is what counts towards the limit already. */
export async function readBounded(stream: AsyncIterable<Buffer>, taken = 0): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = taken;
  for await (const chunk of stream) {
    size += chunk.length;
    checkInputSize(size, WHOLE_INPUT);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Read here and not in the service, because a path such as /dev/fd/63 means something to this process only. */
export async function readAttachments(names: string[], caller: Caller, taskBytes: number): Promise<Attachment[]> {
  const attachments: Attachment[] = [];
  let taken = taskBytes;
  for (const name of names) {
    const path = resolve(caller.cwd, expandHome(name, caller.env));
    const bytes = await readBounded(createReadStream(path), taken).catch((error) => {
      throw error instanceof DeputyError ? error : new DeputyError(explain(error, path));
    });
    taken += bytes.length;
    const [mimeType] = IMAGE_SIGNATURES.find(([, signature]) => signature.test(bytes.toString("hex", 0, 12))) ?? [];
    attachments.push(
      mimeType
        ? { path, image: { mimeType, data: bytes.toString("base64") } }
        : { path, text: decodeText(bytes, path) },
    );
  }
  return attachments;
}

function explain(error: unknown, path: string): string {
  if (codeOf(error) === "ENOENT") return `There is no file ${path} to attach. Check its name.`;
  if (codeOf(error) === "EISDIR") return `${path} is a folder. Attach its files, or name it in the task.`;
  return `Cannot attach ${path}: ${messageOf(error)}`;
}
