import type { Trust } from "./plan.ts";
import type { Flow, ModelUse, Outcome, Phase, Step, ThinkingLevel } from "./run.ts";

export const DEFAULT_MAX_STEPS = 20_000;
const MAX_PHASES = 100;
const LOG_LINES_KEPT = 5;
const FAILURES_KEPT = 5;

/** From the script's `export const meta`. */
export interface FlowMeta {
  name: string;
  description: string;
  phases: string[];
}

/** A script, with all that it is run with. */
export interface FlowScript extends FlowMeta {
  source: string;
  file?: string;
  args?: unknown;
  /** These two hold for every step. */
  model?: string;
  thinking?: ThinkingLevel;
  maxSteps: number;
  fromParent?: boolean;
  /** What a restarted service cannot get back from the caller's environment. */
  caller: { id: string; env: Record<string, string>; trust?: Trust };
}

/** `key` is the same whenever a script makes the same call for the same time. */
interface StepIdentity extends Step {
  key: string;
}

export interface StepEnd extends StepIdentity {
  type: "step-ended";
  /** Unset for a step that could not start. */
  run?: string;
  attempt?: number;
  outcome: Outcome;
  error?: string;
  isReused?: true;
  /** The run that holds its changes, which for a contest is the winner. */
  writer?: string;
  /** A reused step has none. */
  effort?: { turns: number; toolCalls: number; models: ModelUse[] };
}

/** A flow's log is also its journal: the script gets each result only after its event, and in their order. */
export type FlowEvent =
  | { type: "script"; script: FlowScript }
  /** The script starts from its top. `dropped` are the earlier steps that it may not reuse. */
  | { type: "script-started"; dropped: string[] }
  | ({ type: "step-started"; run: string } & StepIdentity)
  | StepEnd
  /** The answer to a call that is no step: a landing, or the source of another flow. */
  | { type: "call-ended"; key: string; summary: string; value?: unknown; error?: string }
  | { type: "phase" | "log"; text: string };

/** Totals since the script last started from its top. They stay small, however many steps there are. */
export interface FlowProgress extends Flow {
  declaredPhases: string[];
  failures: string[];
  /** The runs that are done and have changes, in the order in which they ended. */
  writers: string[];
}

const NOT_BEGUN: FlowProgress = { name: "", declaredPhases: [], phases: [], log: [], failures: [], writers: [] };

const newPhase = (title: string): Phase => ({ title, running: 0, done: 0, failed: 0, reused: 0, cost: 0 });

export function reduceFlow(flow = NOT_BEGUN, event: FlowEvent): FlowProgress {
  switch (event.type) {
    case "script":
      return { ...flow, name: event.script.name, declaredPhases: event.script.phases.slice(0, MAX_PHASES) };
    case "script-started":
      return { ...flow, phases: flow.declaredPhases.map(newPhase), log: [], failures: [], writers: [] };
    case "phase":
      return withPhase(flow, event.text, () => ({}));
    case "log":
      return { ...flow, log: [...flow.log, event.text].slice(-LOG_LINES_KEPT) };
    case "step-started":
      return withPhase(flow, event.phase, ({ running }) => ({ running: running + 1 }));
    case "step-ended":
      return withEnd(flow, event);
    case "call-ended":
      return flow;
  }
}

function withEnd(
  flow: FlowProgress,
  { phase, label, outcome, error, writer, isReused, effort }: StepEnd,
): FlowProgress {
  const isDone = outcome === "done";
  const isListed = !isDone && flow.failures.length < FAILURES_KEPT;
  return {
    ...withPhase(flow, phase, ({ running, done, failed, reused, cost }) => ({
      running: running - (effort ? 1 : 0),
      done: done + (isDone ? 1 : 0),
      failed: failed + (isDone ? 0 : 1),
      reused: reused + (isReused ? 1 : 0),
      cost: (effort?.models ?? []).reduce((sum, { usage }) => sum + usage.cost, cost),
    })),
    failures: isListed ? [...flow.failures, `${label}: ${error ?? outcome}`] : flow.failures,
    writers: writer ? [...flow.writers, writer] : flow.writers,
  };
}

/** Steps without a phase, and those of phases beyond the limit, share the one without a title. */
function withPhase(flow: FlowProgress, wanted = "", change: (phase: Phase) => Partial<Phase>): FlowProgress {
  const has = (title: string): boolean => flow.phases.some((phase) => phase.title === title);
  const title = has(wanted) || flow.phases.length < MAX_PHASES ? wanted : "";
  const all = has(title) ? flow.phases : [...flow.phases, newPhase(title)];
  return { ...flow, phases: all.map((phase) => (phase.title === title ? { ...phase, ...change(phase) } : phase)) };
}

export function totalOf(phases: Phase[]): Phase {
  const total = newPhase("");
  for (const phase of phases)
    for (const key of ["running", "done", "failed", "reused", "cost"] as const) total[key] += phase[key];
  return total;
}
