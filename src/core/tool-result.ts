/** A tool's result in Pi's shape, when it is only words. */
export function textResult(words: string): { content: { type: "text"; text: string }[]; details: undefined } {
  return { content: [{ type: "text", text: words }], details: undefined };
}

export function textIn(content: string | { type: string; text?: string }[]): string {
  if (typeof content === "string") return content;
  return content.flatMap((block) => (block.type === "text" ? [block.text ?? ""] : [])).join("\n");
}
