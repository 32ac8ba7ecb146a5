import { oneLine } from "./text.ts";

export const REWRITE_INSTRUCTIONS =
  "You rewrite one file. Reply with the whole new file and nothing else: no remarks, and no part left out or summed up. Change only what the task asks for.";

/** A file as it was when its rewrite was submitted. `text` keeps its BOM and line ends. */
export interface Original {
  text: string;
  executable: boolean;
}

const BOM = "\ufeff";
const FENCE = /^(`{3,}|~{3,})[^`]*$/;
const REMARK = String.raw`^\s*(?:\/\/|#|\/\*|\*|--|;|%|<!--|\{\/\*|\(|\[|\.\.\.|…)`;
const ELISIONS = [
  new RegExp(String.raw`${REMARK}\W*(?:\.\.\.|…)\W*$`),
  new RegExp(
    String.raw`${REMARK}.{0,12}(?:\.\.\.|…).{0,40}\b(?:rest|existing|remaining|unchanged|same|other|more|previous|etc)\b`,
    "i",
  ),
  new RegExp(
    String.raw`${REMARK}\W*(?:(?:the )?rest|remainder) of (?:the |this |your )?(?:file|code|class|function|module|implementation|content|doc)`,
    "i",
  ),
  new RegExp(
    String.raw`${REMARK}.{0,60}\b(?:(?:omitted|truncated|elided) for brevity|(?:remains?|stays?) (?:unchanged|the same)\W*$|same as (?:before|above)\W*$|(?:existing|unchanged|remaining|previous) (?:code|content|methods|functions|lines)(?: here| unchanged| omitted)?\W*$)`,
    "i",
  ),
];

const linesOf = (text: string): string[] => text.split(/\r?\n/);
const isBlank = (line: string): boolean => line.trim() === "";

/** The file that a reply stands for, in the original's own conventions, or why it stands for none. */
export function rewritten(original: string, reply: string): { text: string } | { fault: string } {
  const bom = original.startsWith(BOM) ? BOM : "";
  const before = original.slice(bom.length);
  const old = linesOf(before);
  const lines = unwrapped(linesOf(reply.replace(/^\ufeff/, "")), old);
  if (!lines) return { fault: "The reply's code fence never closes, so it was cut off." };
  if (lines.every(isBlank)) return { fault: "The reply holds no file." };

  const known = new Set(old.map((line) => line.trim()));
  // A bare "..." is also code, so it counts only where much has gone.
  const hasShrunk = lines.length < old.length * 0.8;
  const isElision = (line: string): boolean =>
    ELISIONS.some((pattern) => pattern.test(line)) || (hasShrunk && /^\s*(\.\.\.|…)\s*$/.test(line));
  const elision = lines.find((line) => line.length < 200 && !known.has(line.trim()) && isElision(line));
  if (elision) return { fault: `The reply leaves out part of the file: ${oneLine(elision, 80)}` };

  const [start, end] = [old.findIndex((line) => !isBlank(line)), old.findLastIndex((line) => !isBlank(line))];
  const whole = start < 0 ? [...lines, ""] : [...old.slice(0, start), ...lines, ...old.slice(end + 1)];
  return { text: bom + withLineEnds(whole, before) };
}

function trimmed(lines: string[]): string[] {
  return lines.slice(
    lines.findIndex((line) => !isBlank(line)),
    lines.findLastIndex((line) => !isBlank(line)) + 1,
  );
}

/** Takes off a frame or a fence that the model put round the file, with any remarks outside it. */
function unwrapped(reply: string[], old: string[]): string[] | undefined {
  const lines = trimmed(reply);
  const [oldFirst = ""] = trimmed(old);
  if (/^<file name=.*>$/.test(lines[0] ?? "") && lines.at(-1) === "</file>" && !oldFirst.startsWith("<file"))
    return unwrapped(lines.slice(1, -1), old);

  const fencesIn = (some: string[]): number => some.filter((line) => FENCE.test(line)).length;
  const open = lines.findIndex((line) => FENCE.test(line));
  const close = lines.findLastIndex((line) => FENCE.test(line));
  if (open < 0 || fencesIn(lines) <= fencesIn(old)) return lines;
  const known = new Set(old.filter((line) => !isBlank(line) && !FENCE.test(line)));
  const survivors = (some: string[]): number => some.filter((line) => known.has(line)).length;
  const inside = lines.slice(open + 1, close);
  const outside = [...lines.slice(0, open), ...lines.slice(close + 1)];
  if (open === 0 && fencesIn(lines) % 2 === 1 && fencesIn(old) % 2 === 0) return undefined;
  // A document may gain a code block of its own. Then its old lines are outside the fence, not inside.
  const isWrapper = outside.length === 0 || (survivors(outside) === 0 && survivors(inside) > 0);
  return isWrapper && close > open ? trimmed(inside) : lines;
}

/** In a file with mixed line ends, a line that stays keeps its own. */
function withLineEnds(lines: string[], before: string): string {
  const ends = new Map<string, string[]>();
  let balance = 0;
  for (const line of before.split("\n").slice(0, -1).reverse()) {
    const isDos = line.endsWith("\r");
    const content = isDos ? line.slice(0, -1) : line;
    if (!ends.has(content)) ends.set(content, []);
    ends.get(content)?.push(isDos ? "\r\n" : "\n");
    balance += isDos ? 1 : -1;
  }
  const usual = balance > 0 ? "\r\n" : "\n";
  return lines
    .map((line, index) => (index < lines.length - 1 ? line + (ends.get(line)?.pop() ?? usual) : line))
    .join("");
}
