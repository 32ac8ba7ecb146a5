import { common, createLowlight } from "lowlight";
import type { VNode } from "preact";
import type { PatchLine } from "../patch.ts";

/** Minified files would take seconds. */
const MAX_HUNK_CHARS = 100_000;
const lowlight = createLowlight(common);

type Node = ReturnType<typeof lowlight.highlight>["children"][number];

/** Each side of a hunk is highlighted as a whole, so that a comment or a string can span lines. */
export function highlightHunk(path: string, lines: PatchLine[]): VNode[][] {
  const language = path.split(/[./]/).at(-1)?.toLowerCase() ?? "";
  const [before, after] = ["plus", "minus"].map((other) =>
    highlight(
      language,
      lines.flatMap(({ kind, text }) => (kind === other ? [] : withControlsShown(text))).join("\n"),
    ).values(),
  );
  return lines.map(({ kind }) => {
    const old = kind === "plus" ? undefined : before?.next().value;
    return (kind === "minus" ? old : after?.next().value) ?? [];
  });
}

/** A control character, or one that turns the direction of text, could make code look other than it is. */
export const withControlsShown = (line: string): string =>
  line
    .replace(/\r$/, "")
    .replace(
      /[^\P{Cc}\t]|\p{Bidi_Control}/gu,
      (one) => `<U+${one.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`,
    );

function highlight(language: string, code: string): VNode[][] {
  const lines: VNode[][] = [[]];
  const walk = (node: Node, kind?: string): void => {
    if (node.type === "element")
      for (const child of node.children) walk(child, [node.properties.className].flat().join(" "));
    else if (node.type === "text")
      for (const [place, text] of node.value.split("\n").entries()) {
        if (place > 0) lines.push([]);
        lines.at(-1)?.push(<span class={kind}>{text}</span>);
      }
  };
  const isKnown = lowlight.registered(language) && code.length <= MAX_HUNK_CHARS;
  for (const node of lowlight.highlight(isKnown ? language : "plaintext", code).children) walk(node);
  return lines;
}
