import { Readability } from "@mozilla/readability";
import { parseHTML } from "linkedom";
import { NodeHtmlMarkdown } from "node-html-markdown";
import type { Download } from "./download.ts";

const TEXT_TYPE = /^$|^text\/|json|xml|yaml|toml|javascript|typescript|octet-stream/;
const NEVER_CONTENT = "script, style, noscript, template, svg, iframe, img[src^='data:']";

/** A download as text for a model. */
export async function readableOf({ url, contentType, bytes }: Download): Promise<string> {
  const type = contentType.split(";")[0]?.trim().toLowerCase() ?? "";
  const start = bytes.toString("latin1", 0, 1024);
  if (start.startsWith("%PDF-")) return await pdfText(bytes);
  const isHtml = /html/.test(type) || (type === "" && /^\s*<(!doctype )?html/i.test(start));
  const declared = /charset=["']?([\w-]+)/i.exec(`${contentType} ${isHtml ? start : ""}`)?.[1];
  const text = new TextDecoder(declared ?? "utf-8").decode(bytes);
  if (!TEXT_TYPE.test(type) || text.includes("\0"))
    throw new Error(`It is ${type || "binary"}, which has no text to read.`);
  return isHtml ? markdownOf(text, url) : text;
}

async function pdfText(bytes: Buffer): Promise<string> {
  const { extractText } = await import("unpdf");
  const { text: pages } = await extractText(new Uint8Array(bytes));
  if (pages.every((page) => page.trim() === "")) throw new Error("The PDF holds no text, only images.");
  return pages.map((page, index) => `[PDF page ${index + 1}]\n${page}`).join("\n\n");
}

function markdownOf(html: string, url: string): string {
  // This parser does not add the tags that HTML lets a page leave out.
  const whole = /<body[\s>]/i.test(html)
    ? html
    : `<html><body>${html.replace(/<\/?(html|head)\b[^>]*>|<!doctype[^>]*>/gi, "")}</body></html>`;
  const { document } = parseHTML(/<html[\s>]/i.test(whole) ? whole : `<html>${whole}</html>`);
  const base = URL.parse(document.querySelector("base")?.getAttribute("href") ?? "", url)?.href ?? url;
  const title = document.querySelector("title")?.textContent?.trim();
  for (const node of document.querySelectorAll(`${NEVER_CONTENT}, title`)) node.remove();
  for (const name of ["href", "src"]) {
    for (const node of document.querySelectorAll(`[${name}]`))
      node.setAttribute(name, URL.parse(node.getAttribute(name) ?? "", base)?.href ?? "");
  }
  const body = document.querySelector("body")?.innerHTML ?? "";
  // Readability takes the document apart, and finds no article in an index or a short page.
  const article = new Readability(document, { keepClasses: true }).parse();
  const markdown = NodeHtmlMarkdown.translate((article?.length ?? 0) > 200 ? (article?.content ?? "") : body).trim();
  if (markdown === "") throw new Error("The page has no text. It may need JavaScript, which is not run.");
  return title ? `# ${title}\n\n${markdown}` : markdown;
}
