import { parseHTML } from "linkedom";
import { NodeHtmlMarkdown } from "node-html-markdown";
import { fenceFor, VerbatimTexts } from "./verbatim.ts";

type Document = ReturnType<typeof parseHTML>["document"];
type Element = Document["body"];

const MAIN = "main, [role=main]";
const NAVIGATION = "nav, [role=navigation]";
const NEVER_CONTENT = "title, script, style, template, pre button, td.linenos";
/** A Markdown table's cell is one line, so a table that holds any of these is written as plain blocks. */
const TOO_BIG_FOR_CELL = "table, pre, h1, h2, h3, h4, h5, h6";
/** Inside a cell or a link, the converter sets no blocks apart. */
const NEEDS_SPACES = ":is(td, th, a, code) :is(p, div, br, li, dt, dd, h1, h2, h3, h4, h5, h6), label, button, option";
/** These only group their content. */
const CONTAINER = /^(div|section|article|details|dl|dd)$/;
const SHOW_TEXT = 4;

const all = (root: Element, selector: string): Element[] => [...root.querySelectorAll(selector)];

/** A page's main content as Markdown. Nothing is dropped on a guess, such as a class name or a lack of prose. */
export function markdownOf(html: string, url: string): string {
  // linkedom does not add missing html and body tags, and drops what follows their end, so replace them.
  const inner = html.replace(/<\/?(html|head|body)(\s[^<>]*)?>|<!doctype[^<>]*>/gi, "");
  const { document } = parseHTML(`<html><head></head><body>${inner}</body></html>`);
  const { body } = document;
  const title = all(body, "title")
    .find((node) => !node.closest("svg"))
    ?.textContent?.trim();
  resolveLinks(body, URL.parse(body.querySelector("base")?.getAttribute("href") ?? "", url)?.href ?? url);
  spellOutEmbeds(body);
  for (const node of all(body, NEVER_CONTENT)) node.remove();
  const verbatim = new VerbatimTexts();
  flattenBlocks(document);
  protectCode(document, verbatim);
  normalizeText(document, verbatim);

  const converter = new NodeHtmlMarkdown();
  const pieces = mainContentOf(body)
    .flatMap(piecesOf)
    .map((piece) => withoutPadding(converter.translate(piece).trim()));
  const markdown = verbatim.restore(pieces.filter(Boolean).join("\n\n"));
  if (markdown === "") throw new Error("The page has no text. It may need JavaScript, which is not run.");
  return title ? `# ${title}\n\n${markdown}` : markdown;
}

/** What the page marks as its main content, or else all of it but the site's navigation. */
function mainContentOf(body: Element): Element[] {
  const mains = all(body, MAIN).filter((main) => !main.parentElement?.closest(MAIN) && main.textContent?.trim());
  // Some themes put the site's menus inside the main element, beside the article.
  const withMenus = mains.length > 0 ? mains.filter((main) => main.querySelector("article")) : [body];
  for (const part of withMenus) {
    const menus = all(part, NAVIGATION).filter(
      (menu) => !menu.closest("article") && !menu.querySelector("article, h1"),
    );
    for (const menu of menus) menu.remove();
  }
  if (mains.length > 0) return mains;
  // Unmarked menus and teasers can fill pages, so the one article with a headline goes before them.
  const [article, other] = all(body, "article").filter((one) => one.querySelector("h1"));
  if (article && !other) body.prepend(article);
  return [body];
}

/** The converter pads each cell to the widest in its column, which can double a page. */
const withoutPadding = (markdown: string): string =>
  markdown.replace(/\|.*\|/g, (row) => row.replace(/ {2,}/g, " ").replace(/(?<=\| )-{4,}(?= \|)/g, "---"));

/** The converter's time grows with the square of its input, so it gets one section at a time. */
function piecesOf(root: Element): string[] {
  const pieces = [""];
  for (const node of root.childNodes) {
    if (CONTAINER.test(node.localName)) pieces.push(...piecesOf(node), "");
    else if (/^h\d$/.test(node.localName)) pieces.push(String(node));
    else pieces[pieces.length - 1] += String(node);
  }
  return pieces.filter((piece) => piece.trim() !== "");
}

function resolveLinks(body: Element, base: string): void {
  for (const node of all(body, "a, img, iframe")) {
    for (const { name, value } of [...node.attributes].filter((attribute) => /^(href|src)$/i.test(attribute.name))) {
      node.removeAttribute(name);
      node.setAttribute(name.toLowerCase(), URL.parse(value, base)?.href ?? "");
    }
  }
}

/** Replaces what has no form in Markdown with the text that it carries. */
function spellOutEmbeds(body: Element): void {
  const texts: Record<string, (node: Element) => string | null | undefined> = {
    svg: (node) =>
      all(node, "text, foreignObject, foreignobject")
        .map(({ textContent }) => textContent)
        .join(" "),
    math: (node) => node.getAttribute("alttext") ?? node.querySelector("annotation")?.textContent ?? node.textContent,
    "script[type^='math/tex']": (node) => node.textContent,
    "img[src^='data:'], img:not([src])": (node) => node.getAttribute("alt"),
    "iframe[src^=http]": (node) => node.getAttribute("src"),
    "li input[type=checkbox][disabled]": (node) => (node.hasAttribute("checked") ? "☑" : "☐"),
  };
  for (const [selector, textOf] of Object.entries(texts))
    for (const node of all(body, selector)) node.replaceWith(` ${textOf(node) ?? ""} `.replace(/^\s+$/, ""));
  for (const node of all(body, "sup")) node.prepend("^");
}

/** Rewrites the elements whose text the converter would drop, or run together with that of their neighbours. */
function flattenBlocks(document: Document): void {
  const { body } = document;
  const isUnfit = (table: Element): boolean =>
    table.querySelector(TOO_BIG_FOR_CELL) !== null || table.querySelector("td, th") === null;
  const tableParts = all(body, "table")
    .filter(isUnfit)
    .flatMap((table) => [
      table,
      ...all(table, "caption, tr, td, th").filter((part) => part.closest("table") === table),
    ]);
  for (const node of [...tableParts, ...all(body, "noscript, summary, legend")]) {
    const block = document.createElement("div");
    block.append(...node.childNodes);
    node.replaceWith(block);
  }
  for (const node of all(body, NEEDS_SPACES).filter((one) => !one.closest("pre"))) {
    node.before(" ");
    node.after(" ");
  }
}

/** Writes code as Markdown here. The converter drops underscores from code in italics, and blank lines from code in lists. */
function protectCode(document: Document, verbatim: VerbatimTexts): void {
  const { body } = document;
  for (const node of all(body, "pre br, pre div, pre > code + code")) {
    if (node.localName === "code") node.before("\n\n");
    else if (!node.textContent?.endsWith("\n") && !node.querySelector("div, br")) node.after("\n");
  }
  for (const node of all(body, "pre")) {
    const language = /language-([\w+#-]+)/.exec(`${node.className} ${node.querySelector("code")?.className}`)?.[1];
    const code = node.textContent?.replace(/^\r?\n/, "").trimEnd() ?? "";
    const fence = fenceFor(code, 3);
    const block = document.createElement("p");
    block.textContent = code && verbatim.placeholderFor(`${fence}${language ?? ""}\n${code}\n${fence}`);
    node.replaceWith(block);
  }
  for (const node of all(body, "code").filter((one) => !one.parentElement?.closest("code"))) {
    const [, before, code = "", after] = /^( ?)(.*?)( ?)$/.exec(node.textContent?.replace(/\s+/g, " ") ?? "") ?? [];
    const [fence, padding] = [fenceFor(code, 1), code.includes("`") ? " " : ""];
    const span = [fence, node.closest("td, th") ? code.replaceAll("|", "\\|") : code, fence].join(padding);
    // Markdown's code cannot hold a link or a block, so such code becomes plain text.
    if (!code || node.querySelector("a[href], p")) node.replaceWith(...node.childNodes);
    else node.replaceWith(`${before}${verbatim.placeholderFor(span)}${after}`);
  }
}

/** The converter drops the space in a text that starts with a line break, and escapes only the first bar in a cell. */
function normalizeText(document: Document, verbatim: VerbatimTexts): void {
  const bar = verbatim.placeholderFor("\\|");
  const walker = document.createTreeWalker(document.body, SHOW_TEXT);
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    const text = node.textContent.replace(/\s+/g, " ");
    node.textContent = text.includes("|") && node.parentElement?.closest("td, th") ? text.replaceAll("|", bar) : text;
  }
}
