import { ACTIONS, WAYS_TO_APPLY } from "./request.ts";

type Properties = Record<string, object>;
type ObjectSchema = { type: "object"; properties: Properties };

const described = (schema: object, description?: string): object => (description ? { ...schema, description } : schema);
const text = (description?: string): object => described({ type: "string" }, description);
const number = (description?: string): object => described({ type: "number" }, description);
const flag = (description?: string): object => described({ type: "boolean" }, description);
const list = (description?: string): object => described({ type: "array", items: text() }, description);
const object = (properties: Properties): ObjectSchema => ({ type: "object", properties });

const DESCRIPTION = `Hand a task to a worker with its own context; get an answer and evidence. For wide searches, bulk edits, parallel work or fresh reviews, not small jobs.
A worker sees only its task: give the goal, paths, limits and what to return. Trust the evidence over its words.
Readers: explorer, reviewer, planner, auditor, oracle, researcher. Writers: fixer, general (default); without own files or a worktree they take turns.
Start with task or tasks. With jobId: wait, message or action. {} lists agents, models and open jobs.`;

const PACKETS = {
  reason: text("What delegating buys here"),
  packet: object({
    workstreamId: text(),
    goal: text("The task"),
    context: object({ summary: text(), files: list(), findings: list(), decisions: list() }),
    scope: object({ files: list(), nonGoals: list(), edits: { type: "string", enum: ["allowed", "forbidden"] } }),
    expected: object({ deliverable: text(), verification: list("Commands") }),
    budget: object({ maxTurns: number(), maxToolCalls: number(), timeoutSec: number() }),
  }),
};

interface Variant {
  /** The user's agents and cheap models. */
  roster?: string;
  /** The front end can hand its conversation to a worker. */
  forks?: boolean;
  /** For owner mode. Other callers may send `reason` and `packet` too, but are spared their schema. */
  packets?: boolean;
}

/** Every request pays for the definition, so rare arguments are accepted without being listed. */
export function definitionOf({ roster, forks, packets }: Variant = {}) {
  const extra = packets ? PACKETS : {};
  const parameters = object({
    task: text(),
    agent: text(),
    model: text("Or alias. Usually omit"),
    runner: text("codex or claude"),
    cwd: text(),
    files: list("Globs it may change"),
    verify: list("Commands that must pass"),
    worktree: flag("Private copy, to apply later"),
    after: list("Jobs whose answers and files it gets"),
    ...(forks && { fork: flag("It sees this chat") }),
    bestOf: number("Tries; first to pass verify wins, or judge agent picks"),
    judge: text(),
    tasks: {
      type: "array",
      description: "Parallel; each overrides the above",
      items: object({ task: text(), name: text(), agent: text(), files: list(), after: list(), ...extra }),
    },
    flow: text("Saved flow, or script"),
    background: flag(),
    timeoutMs: number("Max wait; work goes on. 0 peeks"),
    jobId: text("Or a,b"),
    message: text("Steer, answer or continue it; after adds findings"),
    action: {
      type: "string",
      enum: ["start", "wait", ...ACTIONS, ...WAYS_TO_APPLY],
      description:
        "wrap: answer now. apply: land jobs, checked together. resolve: apply, its worker mends conflicts. markers: apply, you do. undo: unapply. discard: delete",
    },
    force: flag("Apply even if failed"),
    commit: flag("With apply"),
    offset: number("Where it is cut"),
    ...extra,
  });
  return { name: "delegate", description: [DESCRIPTION, roster].filter(Boolean).join("\n"), parameters };
}

export const DELEGATE = definitionOf();
