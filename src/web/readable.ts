import type { Download } from "./download.ts";
import { markdownOf } from "./markdown.ts";

const MEDIA_TYPE = /^(image\/(?!svg)|audio\/|video\/|font\/)/;

/** A download as text for a model. With `raw`, HTML stays as it is. */
export async function readableOf({ url, contentType, bytes }: Download, { raw = false } = {}): Promise<string> {
  const type = contentType.split(";")[0]?.trim().toLowerCase() ?? "";
  const start = bytes.toString("latin1", 0, 16_384);
  if (start.startsWith("%PDF-")) return await pdfText(bytes);
  const isHtml = /html/.test(type) || (type === "" && /^\s*<(!doctype )?html/i.test(start));
  const text = decoderFor(`${contentType} ${isHtml ? start : ""}`).decode(bytes);
  // Real pages hold stray NULs, which browsers ignore.
  const isBinary = text.includes("\0") && !(isHtml && /^\s*</.test(text));
  if (MEDIA_TYPE.test(type) || isBinary) throw new Error(`It is ${type || "binary"}, which has no text to read.`);
  return isHtml && !raw ? markdownOf(text.replaceAll("\0", ""), url) : text;
}

function decoderFor(declarations: string): InstanceType<typeof TextDecoder> {
  try {
    return new TextDecoder(/charset=["']?([\w-]+)/i.exec(declarations)?.[1]);
  } catch {
    // Fall back to UTF-8 for an unknown charset, as browsers do.
    return new TextDecoder();
  }
}

async function pdfText(bytes: Buffer): Promise<string> {
  const { extractText } = await import("unpdf");
  const { text: pages } = await extractText(new Uint8Array(bytes));
  if (pages.every((page) => page.trim() === "")) throw new Error("The PDF holds no text, only images.");
  return pages.map((page, index) => `[PDF page ${index + 1}]\n${page}`).join("\n\n");
}
