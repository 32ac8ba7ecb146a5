import { relative } from "node:path";
import type { SystemMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";

/** Removes the worktree's unique path from the system prompt, so that providers can cache it across workers. */
export function makePromptPathsRelative(session: AgentSession, cwd: string, worktree: string): void {
  const escaped = (path: string): string => JSON.stringify(path).slice(1, -1);
  const shorten = (json: string): string =>
    json.replaceAll(escaped(cwd), ".").replaceAll(escaped(worktree), relative(cwd, worktree));
  editPrompt(session, (message) => JSON.parse(shorten(JSON.stringify(message))));
}

/** Pi's guide to its own docs costs about 300 tokens in every request. */
export function dropPiDocs(session: AgentSession): void {
  editPrompt(session, (message) => {
    const { docs, ...sections } = message.sections ?? {};
    return docs ? { ...message, sections } : message;
  });
}

function editPrompt({ agent }: AgentSession, edit: (message: SystemMessage) => SystemMessage): void {
  const { transformContext } = agent;
  agent.transformContext = async (messages, signal) =>
    ((await transformContext?.(messages, signal)) ?? messages).map((message) =>
      message.role === "system" ? edit(message) : message,
    );
}
