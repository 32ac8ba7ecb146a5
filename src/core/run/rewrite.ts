import { oneLine } from "../text/text.ts";
import { fileInReply, isBlank } from "./rewrite-reply.ts";

export const REWRITE_INSTRUCTIONS =
  "You rewrite one file. Reply with the whole new file and nothing else: no remarks, and no part left out or summed up. Change only what the task asks for.";

/** A file as it was when its rewrite was submitted. `text` keeps its BOM and line ends. */
export interface Original {
  text: string;
  executable: boolean;
  /** Set if it holds secrets: the text that the model gets, and the value of each mask in that. */
  masked?: { text: string; values: Record<string, string> };
}

const BOM = "\ufeff";
const COMMENT = /(?:^\s*|\s)(?:\/\/|#|\/\*|--|<!--|\{\/\*)(.*)|^\s*(?:[*;%([](.*)|(\.\.\.|…)(?:\s.*)?$)/;
/** A comment that can only stand for missing lines, and one that does so where the file has shrunk. */
const SURE_GAP = /(\.\.\.|…)\W*(the )?(rest|existing|remaining|unchanged)\b|for brevity/i;
const LIKELY_GAP =
  /^\W*(\.\.\.|…)|\b(unchanged|omitted|truncated|elided)\W*$|^\W*(the )?(rest|remainder) of\b|(remains?|stays?) the same|same as (before|above)|\b(existing|remaining|previous) (code|content)( here)?\W*$/i;
const MASK_OR_REMAINS = /\[secret:[\w.-]{0,200}\]?/gi;
const NO_FILE = /\b(no (changes?|edits?|modifications?)|already|cannot|can['’]t|unable|sorry)\b/i;

/** Why these lines cannot be the whole new file. */
function gapIn(lines: string[], old: string[]): string | undefined {
  const [before, after] = [old, lines].map((some) => some.map((line) => line.trim()).filter(Boolean)) as [
    string[],
    string[],
  ];
  const [known, kept] = [new Set(before), new Set(after)];
  if (after.length === 0) return "The reply holds no file.";
  if (before.every((line) => kept.has(line))) return undefined;
  const fresh = after.filter((line) => !known.has(line));
  const isSentence =
    after.length <= 3 && fresh.length === after.length && /^[A-Z][a-z’']*[ ,].*[.!?]$/.test(after[0] ?? "");
  if (isSentence && (NO_FILE.test(after.join(" ")) || before.length > 3 * after.length))
    return `The reply is a remark, not the file: ${oneLine(after.join(" "), 80)}`;

  const remarkIn = (line: string): string => (line.length < 300 && COMMENT.exec(line)?.slice(1).join("")) || "";
  const hasShrunk = after.length - fresh.filter(remarkIn).length < before.length;
  const gap = fresh.find((line) => SURE_GAP.test(remarkIn(line)) || (hasShrunk && LIKELY_GAP.test(remarkIn(line))));
  return gap && `The reply leaves out part of the file: ${oneLine(gap, 80)}`;
}

/** The file that a reply stands for, in the original's own conventions, or why it stands for none. */
export function rewritten(original: string, reply: string, path = ""): { text: string } | { fault: string } {
  const bom = original.startsWith(BOM) ? BOM : "";
  const before = original.slice(bom.length);
  const isOldMac = before.includes("\r") && !before.includes("\n");
  const linesOf = (text: string): string[] => text.split(isOldMac ? /\r\n?|\n/ : /\r?\n/);
  const old = linesOf(before);
  const lines = fileInReply(linesOf(reply.replace(/^\ufeff/, "")), old, path);
  if (typeof lines === "string") return { fault: lines };
  const fault = gapIn(lines, old);
  if (fault) return { fault };

  const [start, end] = [old.findIndex((line) => !isBlank(line)), old.findLastIndex((line) => !isBlank(line))];
  const whole = start < 0 ? [...lines, ""] : [...old.slice(0, start), ...lines, ...old.slice(end + 1)];
  return { text: bom + (isOldMac ? whole.join("\r") : withLineEnds(whole, before)) };
}

/** The same for a file whose secrets were masked. A mask that the model has made up or damaged would land in the file. */
export function rewrittenWithSecrets(
  { text, masked }: Original,
  reply: string,
  path?: string,
): ReturnType<typeof rewritten> {
  const result = rewritten(masked?.text ?? text, reply, path);
  if ("fault" in result) return result;
  const values = masked?.values ?? {};
  const stray = result.text.match(MASK_OR_REMAINS)?.find((mask) => !(mask in values) && !text.includes(mask));
  if (stray) return { fault: `The reply holds ${oneLine(stray, 80)}, which stands for no secret of the file.` };
  return { text: result.text.replace(MASK_OR_REMAINS, (mask) => values[mask] ?? mask) };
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
