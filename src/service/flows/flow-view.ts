import { DeputyError } from "../../core/errors.ts";
import { reduceFlow, totalOf } from "../../core/run/flow.ts";
import { addUsage, labelOf, type Run } from "../../core/run/run.ts";
import { countSteps } from "../../core/text/describe-run.ts";
import { oneLine, plural } from "../../core/text/text.ts";
import { isLive, type RunLookup } from "../contests/members.ts";
import type { RunRecord } from "../runs/record.ts";

export const liveStepsOf = (runs: RunLookup, { id }: RunRecord): RunRecord[] =>
  [...runs.live.values()].filter((record) => record.group === id && isLive(record));

/** What a run has used so far. A contest's own record has none of it. */
export const effortOf = (runs: RunLookup, record: RunRecord): Pick<Run, "turns" | "toolCalls" | "usage"> =>
  record.plan.contest ? runs.viewOf(record) : record.progress;

/** The steps whose changes a flow stands for. */
export function writersOf(runs: RunLookup, flow: RunRecord): string[] {
  if (isLive(flow)) throw new DeputyError(`The flow ${labelOf(flow)} has not ended. Wait for it, or cancel it.`);
  return (flow.progress.flow?.writers ?? []).filter((id) => runs.lookUp(id));
}

/** The steps, each after those of the flow that it built on. Their changes land with it, even if they were not done. */
export function withBases(runs: RunLookup, flow: RunRecord, ids: string[], seen = new Set<string>()): RunRecord[] {
  return ids.flatMap((id) => {
    const step = seen.has(id) ? undefined : runs.lookUp(id);
    seen.add(id);
    const bases = step?.worktree?.stacked?.runs.filter((base) => runs.lookUp(base)?.group === flow.id) ?? [];
    return step ? [...withBases(runs, flow, bases, seen), step] : [];
  });
}

/** A flow as a run, with the effort and the changes of its steps. `own` is its plain view. */
export function flowViewOf(runs: RunLookup, record: RunRecord, own: Run): Run {
  const { name, log, failures, writers, ...progress } =
    record.progress.flow ?? reduceFlow(undefined, { type: "script-started", dropped: [] });
  const steps = isLive(record) ? liveStepsOf(runs, record) : [];
  const efforts = steps.map((step) => ({ ...effortOf(runs, step), phase: step.plan.step?.phase ?? "" }));
  const phases = progress.phases.map((phase) => ({
    ...phase,
    running: isLive(record) ? phase.running : 0,
    cost: efforts.reduce((sum, one) => sum + (one.phase === phase.title ? one.usage.cost : 0), phase.cost),
  }));
  const total = totalOf(phases);
  const current = phases.findLast(({ running }) => running > 0)?.title;
  const written = isLive(record) ? [] : withBases(runs, record, writers);
  const changed = new Map(written.flatMap(({ changed = [] }) => changed).map((change) => [change.path, change]));
  const lastHeardAt = Math.max(...[record, ...steps].map((one) => one.progress.lastEventAt));
  const doubt = `${plural(total.failed, "step")} of ${total.done + total.failed} ended without being done: ${failures.map((one) => oneLine(one, 200)).join("; ")}`;
  return {
    ...own,
    ...(own.state === "running" && {
      activity: own.isWaiting ? own.activity : [current, countSteps(total)].filter(Boolean).join(": "),
      quietForMs: Date.now() - lastHeardAt,
    }),
    turns: efforts.reduce((sum, { turns }) => sum + turns, own.turns),
    toolCalls: efforts.reduce((sum, { toolCalls }) => sum + toolCalls, own.toolCalls),
    usage: efforts.map(({ usage }) => usage).reduce(addUsage, own.usage),
    model: own.models.findLast(({ usage }) => usage.output > 0)?.model ?? own.model,
    changed: [...changed.values()],
    unapplied: written.some((step) => runs.viewOf(step).unapplied) || undefined,
    contradictions: [],
    doubts: total.failed > 0 && !isLive(record) ? [doubt] : [],
    flow: { name, phases, log },
  } as Run;
}
