/** A tool's result in Pi's shape, when it is only words. */
export function textResult(words: string): { content: { type: "text"; text: string }[]; details: undefined } {
  return { content: [{ type: "text", text: words }], details: undefined };
}
