import type { MemberResult } from "../../core/run/contest.ts";
import type { ContestMember } from "../../core/run/run.ts";
import { addUsage, NO_USAGE, type Run } from "../../core/run/run.ts";
import { countByStatus } from "../../core/text/describe-run.ts";
import type { RunRecord } from "../runs/record.ts";
import type { RunLookup } from "./members.ts";
import { activeMembersOf, isJudge, isLive, resultOf, winnerOf } from "./members.ts";

/** What a contest shows of its winner, as that run is now. */
const WINNERS_FIELDS = [
  ...["text", "replyAt", "textIsPartial", "report", "hasSchema", "model", "node", "score"],
  ...["changed", "verification", "contradictions", "testChanges", "doubts"],
  ...["worktree", "branch", "base", "stackedOn", "applied", "unapplied", "partlyApplied", "undone", "needsForce"],
] as (keyof Run)[];

const listed = ({ attempt, turns, toolCalls, elapsedMs, models, commit, ...member }: MemberResult): ContestMember =>
  member;

/** A contest as a run: its winner's answer and evidence, with the effort of all its members. `own` is its plain view. */
export function contestViewOf(runs: RunLookup, record: RunRecord, own: Run): Run {
  const { plan, progress } = record;
  const current = isLive(record) ? activeMembersOf(runs, record).map(resultOf) : [];
  const results = new Map([...Object.values(progress.members ?? {}), ...current].map((one) => [one.id, one]));
  const all = [...results.values()];
  const candidates = plan.contest?.candidates.flatMap((id) => results.get(id) ?? []) ?? [];
  const judge = all.findLast((one) => isJudge(record, one));
  const winner = own.state === "ended" ? winnerOf(runs, record) : undefined;
  const shown = winner && runs.viewOf(winner);
  const uses = all.flatMap(({ models }) => models);
  const usageOf = (some: typeof uses): Run["usage"] => some.map(({ usage }) => usage).reduce(addUsage, NO_USAGE);
  const working = current.filter(({ outcome }) => outcome === "running");
  const activity = working.some((one) => one.id === judge?.id)
    ? "the judge is choosing"
    : `candidates: ${countByStatus(candidates.map(({ outcome }) => outcome))}`;
  const sinceLastEvent = Date.now() - Math.max(...working.map(({ id }) => runs.get(id).progress.lastEventAt));
  return {
    ...own,
    ...(own.state === "queued" &&
      working.length > 0 && {
        state: "running",
        waitingFor: undefined,
        activity,
        openTools: [],
        quietForMs: sinceLastEvent,
      }),
    model: candidates[0]?.model ?? own.model,
    ...(shown && Object.fromEntries(WINNERS_FIELDS.map((field) => [field, shown[field]]))),
    warnings: [...new Set([...own.warnings, ...(shown?.warnings ?? [])])],
    turns: all.reduce((sum, { turns }) => sum + turns, 0),
    toolCalls: all.reduce((sum, { toolCalls }) => sum + toolCalls, 0),
    elapsedMs: Math.max(0, ...candidates.map(({ elapsedMs }) => elapsedMs)) + (judge?.elapsedMs ?? 0),
    usage: usageOf(uses),
    models: [...Map.groupBy(uses, ({ model }) => model)].map(([model, some]) => ({ model, usage: usageOf(some) })),
    contest: {
      winner: progress.won?.winner,
      why:
        progress.won &&
        progress.won.why + (progress.won.attempt < record.attempt ? " That was before it was resumed." : ""),
      candidates: candidates.map(listed),
      judge: judge && listed(judge),
    },
  } as Run;
}
