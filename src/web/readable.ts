import { Readability } from "@mozilla/readability";
import { parseHTML } from "linkedom";
import { NodeHtmlMarkdown } from "node-html-markdown";
import type { Download } from "./download.ts";

type Document = ReturnType<typeof parseHTML>["document"];

const MEDIA_TYPE = /^(image\/(?!svg)|audio\/|video\/|font\/)/;
const NEVER_CONTENT =
  "title, script, style, noscript, template, svg, iframe, nav, [role=navigation], img[src^='data:']";
/** If Readability drops any of these elements, the whole page is used instead of its article. */
const KEY_ELEMENTS = "h2, h3, h4, pre, table";

/** A download as text for a model. */
export async function readableOf({ url, contentType, bytes }: Download): Promise<string> {
  const type = contentType.split(";")[0]?.trim().toLowerCase() ?? "";
  const start = bytes.toString("latin1", 0, 16_384);
  if (start.startsWith("%PDF-")) return await pdfText(bytes);
  const isHtml = /html/.test(type) || (type === "" && /^\s*<(!doctype )?html/i.test(start));
  const text = decoderFor(`${contentType} ${isHtml ? start : ""}`).decode(bytes);
  if (MEDIA_TYPE.test(type) || text.includes("\0"))
    throw new Error(`It is ${type || "binary"}, which has no text to read.`);
  return isHtml ? markdownOf(text, url) : text;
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

function markdownOf(html: string, url: string): string {
  // linkedom does not add missing html and body tags, and drops what follows their end, so replace them.
  const inner = html.replace(/<\/?(html|head|body)(\s[^<>]*)?>|<!doctype[^<>]*>/gi, "");
  const { document } = parseHTML(`<html><head></head><body>${inner}</body></html>`);
  const title = document.querySelector("title")?.textContent?.trim();
  normalizeMarkup(document, URL.parse(document.querySelector("base")?.getAttribute("href") ?? "", url)?.href ?? url);

  const main = document.querySelector("main, [role=main]") ?? document.body;
  const [whole, keyElements] = [main.innerHTML, main.querySelectorAll(KEY_ELEMENTS).length];
  const article = new Readability(document, { keepClasses: true }).parse();
  const kept = parseHTML(article?.content ?? "").document.querySelectorAll(KEY_ELEMENTS).length;
  const isComplete = (article?.length ?? 0) > 200 && kept >= keyElements;
  const markdown = NodeHtmlMarkdown.translate((isComplete && article?.content) || whole).trim();
  if (markdown === "") throw new Error("The page has no text. It may need JavaScript, which is not run.");
  return title ? `# ${title}\n\n${markdown}` : markdown;
}

/** Rewrites links, code blocks and superscripts so that they survive the conversion to Markdown. */
function normalizeMarkup(document: Document, base: string): void {
  const each = (selector: string): ReturnType<Document["querySelectorAll"]> => document.querySelectorAll(selector);
  for (const node of each(NEVER_CONTENT)) node.remove();
  for (const node of each("a, img")) {
    for (const { name, value } of [...node.attributes].filter((attribute) => /^(href|src)$/i.test(attribute.name))) {
      node.removeAttribute(name);
      node.setAttribute(name.toLowerCase(), URL.parse(value, base)?.href ?? "");
    }
  }
  for (const node of each("sup")) node.prepend("^");
  for (const node of each("pre button")) node.remove();
  for (const node of each("pre br, pre div, pre > code + code")) {
    if (node.localName === "code") node.before("\n\n");
    else if (!node.textContent?.endsWith("\n") && !node.querySelector("div, br")) node.after("\n");
  }
  for (const node of each("pre")) {
    const code = document.createElement("code");
    code.className = /language-[\w+#-]+/.exec(`${node.className} ${node.querySelector("code")?.className}`)?.[0] ?? "";
    code.textContent = node.textContent?.trimEnd() ?? "";
    node.replaceChildren(code);
  }
}
