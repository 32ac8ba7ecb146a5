type Properties = Record<string, object>;
type ObjectSchema = { type: "object"; properties: Properties };

const described = (schema: object, description?: string): object => (description ? { ...schema, description } : schema);
const text = (description?: string): object => described({ type: "string" }, description);
const number = (description?: string): object => described({ type: "number" }, description);
const flag = (description?: string): object => described({ type: "boolean" }, description);
const list = (description?: string): object => described({ type: "array", items: text() }, description);
const object = (properties: Properties): ObjectSchema => ({ type: "object", properties });

/** `extra` is added both to the call and to each of its tasks. */
function parametersWith(extra: Properties): ObjectSchema {
  return object({
    task: text(),
    agent: text(),
    model: text("Omit unless the user names one"),
    cwd: text(),
    files: list("Paths or globs it may change"),
    verify: list("Commands that must pass when it ends"),
    after: list("Jobs whose answers and unapplied files it gets"),
    worktree: flag("Work on a git branch, to apply later"),
    setup: text("Command to run first there"),
    bestOf: number("Candidates. First to pass verify wins, or by:"),
    score: text("Command; highest number wins"),
    judge: text("Agent"),
    models: list(),
    tasks: {
      type: "array",
      description: "Parallel; the above are their defaults",
      items: object({
        task: text(),
        agent: text(),
        model: text(),
        cwd: text(),
        files: list(),
        verify: list(),
        worktree: flag(),
        name: text(),
        after: list("Names of tasks or jobs"),
        ...extra,
      }),
    },
    background: flag("Return at once with a jobId"),
    timeoutMs: number("Longest wait; never stops the work. With jobId, 0 peeks"),
    jobId: text("Or several: a,b"),
    message: text("Steer it, answer it, or continue it once ended"),
    wrap: flag("Have it answer now"),
    cancel: flag(),
    apply: flag("Merge their changes in order, checked together"),
    resolve: flag("With apply: its worker mends a conflict"),
    commit: flag("With apply"),
    discard: flag(),
    force: flag("Apply although its check failed"),
    ...extra,
  });
}

/** The tool's definition depends on no config and no agent file, so it never changes during a conversation. */
export const DELEGATE = {
  name: "delegate",
  description: `Hand a task to a worker with its own context; get back its answer and evidence.
It pays for wide searches or reading that would flood your context, independent pieces in parallel, bulk edits, and a fresh review. Do it yourself if it takes a few calls or needs what only you know.
A worker sees only its task: give the goal, paths, limits and what to return. Trust the evidence (changed files, verify) over its words.
Read-only agents: explorer, reviewer, planner, auditor, oracle, researcher. Writers: fixer, general (default). Call with {} to list all agents and open jobs.
Writers in one folder take turns unless their files differ or they use worktrees.
Start with task or tasks. With jobId: wait, or use message, wrap, cancel, apply or discard.`,
  parameters: parametersWith({}),
};

/** The definition for owner mode. Other callers may send `reason` and `packet` too, but are spared their schema. */
export function withPackets(): typeof DELEGATE {
  const parameters = parametersWith({
    reason: text("What delegating buys here"),
    packet: object({
      workstreamId: text(),
      goal: text("The task"),
      context: object({ summary: text(), files: list(), findings: list(), decisions: list() }),
      scope: object({ files: list(), nonGoals: list(), edits: { type: "string", enum: ["allowed", "forbidden"] } }),
      expected: object({ deliverable: text(), verification: list("Commands") }),
      budget: object({ maxTurns: number(), maxToolCalls: number(), timeoutSec: number() }),
    }),
  });
  return { ...DELEGATE, parameters };
}
