import type { ModelReply, ModelRequest } from "../../src/demo/scripted-model.ts";

/** The first line of a task says what the scripted model does. */
export function script({ said, turn, toolResults, response, model }: ModelRequest): ModelReply | undefined {
  const [, verb, subject = ""] = /^(turns|shell|write|stream|delegate) (.*)$/m.exec(said[0] ?? "") ?? [];
  // The limit differs each time, or the run would be stopped as a loop.
  if (verb === "turns" && turn < Number(subject) - 1)
    return { calls: [["read", { path: "note.txt", limit: 1000 + turn }]] };
  if (verb === "shell" && turn === 0) return { calls: [["bash", { command: subject }]] };
  if (verb === "write" && turn === 0) return { calls: [["write", { path: subject, content: `${Math.random()}\n` }]] };
  if (verb === "delegate") return turn === 0 ? { calls: [["delegate", JSON.parse(subject)]] } : toolResults[0];
  if (verb !== "stream") return "export const answer = 42;\n";
  const chunk = (choice: object): string =>
    `data: ${JSON.stringify({ model, choices: [{ index: 0, ...choice }] })}\n\n`;
  const tokens = chunk({ delta: { content: "word " } }).repeat(Number(subject));
  response
    .writeHead(200, { "content-type": "text/event-stream" })
    .end(`${tokens}${chunk({ delta: {}, finish_reason: "stop" })}data: [DONE]\n\n`);
  return undefined;
}

export const reader = (task: string): { agent: string; task: string } => ({ agent: "explorer", task });
