import { parsePatch, type StructuredPatch, type StructuredPatchHunk } from "diff";
import type { Change } from "../core/run/run.ts";

export interface PatchLine {
  kind: "plus" | "minus" | "same";
  text: string;
  before?: number;
  after?: number;
}

export interface PatchFile {
  path: string;
  /** Set for a renamed file. */
  oldPath?: string;
  status: Change["status"] | "renamed";
  isBinary: boolean;
  /** Its lines are too many to show. */
  isLeftOut: boolean;
  /** Set if its permissions have changed. */
  mode?: string;
  added: number;
  deleted: number;
  hunks: PatchLine[][];
}

/** More text slows the page down. */
const MAX_CHARS = 1_000_000;
const KINDS: Record<string, PatchLine["kind"]> = { "+": "plus", "-": "minus", " ": "same" };

/** Git's patch as data. The largest files are left out until the rest fit, and files without lines to read come last. */
export function filesIn(patch: string, maxChars = MAX_CHARS): PatchFile[] {
  const parts = patch.split(/(?<=\n)(?=diff --git )/).filter(Boolean);
  let room = maxChars;
  const files = new Map<string, PatchFile>();
  for (const part of parts.toSorted((a, b) => a.length - b.length)) {
    const [header = part] = part.split(/(?<=\n)(?=@@ |GIT binary patch\n)/, 1);
    const isBinary = part.startsWith("GIT", header.length);
    const hasLines = !isBinary && part !== header;
    if (hasLines) room -= part.length;
    const isLeftOut = hasLines && room < 0;
    files.set(part, { ...fileOf(hasLines && !isLeftOut ? part : header), isBinary, isLeftOut });
  }
  return parts
    .flatMap((part) => files.get(part) ?? [])
    .sort((a, b) => Number(!a.hunks.length) - Number(!b.hunks.length));
}

function fileOf(patch: string): Omit<PatchFile, "isBinary" | "isLeftOut"> {
  const [{ oldFileName, newFileName, isCreate, isDelete, isRename, oldMode, newMode, hunks }] = parsePatch(patch) as [
    StructuredPatch,
  ];
  const [oldPath = "", path = ""] = [oldFileName, newFileName].map((name) => name?.slice("a/".length));
  const count = (sign: string): number => hunks.flatMap(({ lines }) => lines).filter((line) => line[0] === sign).length;
  return {
    status: isCreate ? "added" : isDelete ? "deleted" : isRename ? "renamed" : "modified",
    path: isDelete ? oldPath : path,
    oldPath: isRename ? oldPath : undefined,
    mode: oldMode && newMode,
    added: count("+"),
    deleted: count("-"),
    hunks: hunks.map(linesOf),
  };
}

function linesOf({ oldStart: before, newStart: after, lines }: StructuredPatchHunk): PatchLine[] {
  return lines.flatMap((line) => {
    const kind = KINDS[line.charAt(0)];
    if (!kind) return [];
    const numbers = { before: kind === "plus" ? undefined : before++, after: kind === "minus" ? undefined : after++ };
    return { kind, text: line.slice(1), ...numbers };
  });
}

export interface LineComment {
  path: string;
  line: PatchLine;
  text: string;
}

/** All the comments on a diff, as one follow-up for its worker. */
export function followUpOf(comments: LineComment[]): string {
  const parts = comments.map(({ path, line: { kind, before, after, text: code }, text }) => {
    const place = kind === "minus" ? `${path}, the deleted line ${before}` : `${path}:${after}`;
    return `${place}\n> ${code.slice(0, 300)}\n${text.trim()}`;
  });
  return ["I have reviewed your changes. Deal with each of these comments.", ...parts].join("\n\n");
}
