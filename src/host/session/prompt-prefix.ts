import { relative } from "node:path";
import type { AgentSession } from "@earendil-works/pi-coding-agent";

/** Removes the worktree's unique path from the system prompt, so that providers can cache it across workers. */
export function makePromptPathsRelative({ agent }: AgentSession, cwd: string, worktree: string): void {
  const escaped = (path: string): string => JSON.stringify(path).slice(1, -1);
  const shorten = (json: string): string =>
    json.replaceAll(escaped(cwd), ".").replaceAll(escaped(worktree), relative(cwd, worktree));
  const { transformContext } = agent;
  agent.transformContext = async (messages, signal) =>
    ((await transformContext?.(messages, signal)) ?? messages).map((message) =>
      message.role === "system" ? JSON.parse(shorten(JSON.stringify(message))) : message,
    );
}
