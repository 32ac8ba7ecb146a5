const text = (description?: string): object => ({ type: "string", description });
const list = (description?: string): object => ({ type: "array", items: { type: "string" }, description });
const flag = (description?: string): object => ({ type: "boolean", description });

/** It depends on no config and no agent file, so it never changes in a conversation, and never grows. */
export const DELEGATE = {
  name: "delegate",
  description: `Hand a task to a worker with its own context; get back its answer and evidence.
It pays for wide searches or reading that would flood your context, independent pieces in parallel, bulk edits, and a fresh review. Do it yourself if it takes a few calls or needs what only you know.
A worker sees only its task: give the goal, paths, limits and what to return. Trust the evidence (changed files, verify) over its words.
Read-only agents: explorer, reviewer, planner, auditor, oracle, researcher. Writers: fixer, general (default). Call with {} to list all agents and open jobs.
Writers in one folder take turns unless their files differ or they use worktrees.
Start with task or tasks. With jobId: wait, or use message, wrap, cancel or apply.`,
  parameters: JSON.parse(
    JSON.stringify({
      type: "object",
      properties: {
        task: text(),
        agent: text(),
        model: text("Omit unless the user names one"),
        cwd: text(),
        files: list("Paths or globs it may change"),
        verify: list("Commands that must pass when it ends"),
        worktree: flag("Work on a git branch, to apply later"),
        setup: text("Command to run first in the worktree"),
        tasks: {
          type: "array",
          description: "Run in parallel. The arguments above are their defaults",
          items: {
            type: "object",
            properties: {
              task: text(),
              agent: text(),
              model: text(),
              cwd: text(),
              files: list(),
              verify: list(),
              worktree: flag(),
              name: text(),
              after: list("Names of tasks whose results it waits for and gets"),
            },
          },
        },
        background: flag("Return at once with a jobId"),
        timeoutMs: { type: "number", description: "Longest wait; never stops the work. With jobId, 0 peeks" },
        jobId: text("One or more, comma-separated"),
        message: text("Steer it, answer it, or continue it once ended"),
        wrap: flag("Have it answer now with what it has"),
        cancel: flag(),
        apply: flag("Merge its worktree's changes"),
      },
    }),
  ) as { type: "object"; properties: Record<string, object> },
};

/** For an owner. Everyone else may send these two as well, but does not pay for their declaration. */
export function withPackets(): typeof DELEGATE {
  const object = (properties: object): object => ({ type: "object", properties });
  const number = { type: "number" };
  const extra = {
    reason: text("What delegating buys here"),
    packet: object({
      workstreamId: text(),
      goal: text("The task"),
      context: object({ summary: text(), files: list(), findings: list(), decisions: list() }),
      scope: object({ files: list(), nonGoals: list(), edits: { type: "string", enum: ["allowed", "forbidden"] } }),
      expected: object({ deliverable: text(), verification: list("Commands") }),
      budget: object({ maxTurns: number, maxToolCalls: number, timeoutSec: number }),
    }),
  };
  const parameters = JSON.parse(JSON.stringify(DELEGATE.parameters));
  for (const { properties } of [parameters, parameters.properties.tasks.items])
    Object.assign(properties, JSON.parse(JSON.stringify(extra)));
  return { ...DELEGATE, parameters };
}
