import { REPLIES, serveOnLoopback } from "./wire.ts";

const input = { task: "Work out the sum", agent: "explorer" };
const CALLS = {
  messages: { name: "mcp__deputy__delegate", input },
  responses: { namespace: "mcp__deputy", name: "delegate", input },
  completions: { name: "deputy_delegate", input },
};

/** Plays the model of Claude Code, Codex or OpenCode: it delegates once, then repeats the sum that it was shown. */
export async function startCallerModel() {
  const bodies = [];
  const url = await serveOnLoopback((api, body) => {
    if (!CALLS[api]) return undefined;
    bodies.push(body);
    const hasCalled = body.includes("Work out the sum") || !JSON.parse(body).tools?.length;
    return hasCalled
      ? REPLIES[api](`The worker says: ${/sum is \d+/.exec(body)?.[0]}`, [])
      : REPLIES[api]("", [CALLS[api]]);
  });
  return { url, bodies };
}
