const FENCE = /^(`{3,}|~{3,})[^`]*$/;
const DOCUMENT = /\.(mdx?|markdown|[qr]md|txt|rst|adoc)$/i;
const OPENING_REMARK = /^(sure|certainly|okay|of course|here(['’]s| is| are)|below is|I(['’]ve| have))\b.*:\s*$/i;

export const isBlank = (line: string): boolean => line.trim() === "";

function trimmed(lines: string[]): string[] {
  return lines.slice(
    lines.findIndex((line) => !isBlank(line)),
    lines.findLastIndex((line) => !isBlank(line)) + 1,
  );
}

/** The lines of a reply that are the file, without what the model put round it. A string says why that is unclear. */
export function fileInReply(reply: string[], old: string[], path: string): string[] | string {
  const lines = trimmed(reply);
  const [first = ""] = lines;
  const known = new Set(old.map((line) => line.trim()).filter((line) => line !== "" && !FENCE.test(line)));
  const survivors = (some: string[]): number => some.filter((line) => known.has(line.trim())).length;
  if (survivors([first]) === 0) {
    const thought = first.startsWith("<think>") ? lines.findIndex((line) => line.endsWith("</think>")) : -1;
    if (thought >= 0 || OPENING_REMARK.test(first))
      return fileInReply(lines.slice(Math.max(thought, 0) + 1), old, path);
    if (/^<file name=.*>$/.test(first) && lines.at(-1) === "</file>") return fileInReply(lines.slice(1, -1), old, path);
  }

  const fences = [...lines.keys()].filter((index) => FENCE.test(lines[index] ?? ""));
  const [open, close = 0] = [fences[0], fences.at(-1)];
  if (open === undefined || survivors(lines.slice(0, open)) > 0) return lines;
  const oldFences = old.filter((line) => FENCE.test(line)).length;
  const isOdd = fences.length % 2 !== oldFences % 2;
  const inside = lines.slice(open + 1, close);
  if (oldFences > 0 || DOCUMENT.test(path)) {
    // A document has code blocks of its own, and may gain or lose some.
    const isLabelled = /^\W+(markdown|md)\s*$/.test(lines[open] ?? "") && !old.includes(lines[open] ?? "");
    const isWhole = open === 0 && close === lines.length - 1 && !FENCE.test(trimmed(old)[0] ?? "");
    const holdsAll = fences.length > oldFences && survivors(inside) > 0 && survivors(lines.slice(close)) === 0;
    if (isOdd) return CUT_OFF;
    return isLabelled || isWhole || holdsAll ? trimmed(inside) : lines;
  }

  if (isOdd) return CUT_OFF;
  const block = lines.slice(open + 1, fences[1]);
  if (fences.length === 2 || (survivors(block) > 0 && survivors(lines.slice(fences[1])) === 0)) return trimmed(block);
  return "The reply has several code blocks, and it is not clear which is the file.";
}

const CUT_OFF = "The reply's code fence never closes, so it was cut off.";
