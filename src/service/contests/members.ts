import { DeputyError } from "../../core/errors.ts";
import type { MemberResult } from "../../core/run/contest.ts";
import { hasMembers } from "../../core/run/plan.ts";
import { workingTimeOf } from "../../core/run/progress.ts";
import type { Run } from "../../core/run/run.ts";
import { labelOf } from "../../core/run/run.ts";
import { choiceOf, questionOf, type RunRecord } from "../runs/record.ts";
import type { Store } from "../store/store.ts";

export interface RunLookup {
  store: Store;
  live: ReadonlyMap<string, RunRecord>;
  lookUp(id: string): RunRecord | undefined;
  get(id: string): RunRecord;
  viewOf(record: RunRecord): Run;
}

/** A contest is stored as a run that has no worker. Its candidates and judges are the group that has its id. */
export const membersOf = (runs: RunLookup, { id }: RunRecord): RunRecord[] =>
  runs.store.groups.allRuns(id).map((member) => runs.get(member));

/** The members, each after its own. */
export const descendantsOf = (runs: RunLookup, record: RunRecord): RunRecord[] =>
  hasMembers(record.plan) ? membersOf(runs, record).flatMap((member) => [...descendantsOf(runs, member), member]) : [];

/** The contest or the flow that a run is a member of. */
export const ownerOf = (runs: RunLookup, { group }: RunRecord): RunRecord | undefined =>
  group === undefined ? undefined : runs.lookUp(group);

export function contestOf(runs: RunLookup, record: RunRecord): RunRecord | undefined {
  const owner = ownerOf(runs, record);
  return owner?.plan.contest && owner;
}

export const winnerOf = (runs: RunLookup, { progress }: RunRecord): RunRecord | undefined =>
  progress.won && runs.lookUp(progress.won.winner);

export const isJudge = ({ plan }: RunRecord, { id }: { id: string }): boolean => !plan.contest?.candidates.includes(id);

export const isLive = ({ status }: RunRecord): boolean => status.state !== "ended";

const isDone = ({ status }: RunRecord): boolean => status.state === "ended" && status.verdict.outcome === "done";

/** Whether a member has ended with a result that counts. */
export const hasPassed = (record: RunRecord): boolean =>
  isDone(record) && (record.plan.score === undefined || record.progress.score?.value !== undefined);

/** Files that only its check wrote, such as a test report, are not the candidate's work. */
export const hasOwnChanges = ({ changed, progress }: RunRecord): boolean =>
  Boolean(changed?.length) && !progress.isIdle;

/** The members that a contest waits for. Once it has ended with a winner, the others are no longer its concern. */
export function activeMembersOf(runs: RunLookup, contest: RunRecord): RunRecord[] {
  const { won } = contest.progress;
  const isSettled = won && (won.attempt < contest.attempt || !isLive(contest));
  return membersOf(runs, contest).filter(({ id }) => !isSettled || id === won.winner);
}

/** The runs that a message to `record` is for: itself, or for a contest those that can still change its result. */
export function addresseesOf(runs: RunLookup, record: RunRecord): RunRecord[] {
  if (record.plan.flow)
    throw new DeputyError(
      `${labelOf(record)} is a flow, which has no worker to tell. Name one of its steps, or cancel it.`,
    );
  if (!record.plan.contest) return [record];
  if (record.progress.won) return [requireWinner(runs, record)];
  const members = membersOf(runs, record);
  if (members.some(isLive)) return members.filter(isLive);
  const last = members.at(-1);
  if (last && isJudge(record, last) && !hasPassed(last)) return [last];
  return members.filter((member) => !isJudge(record, member) && !hasPassed(member));
}

/** The run whose changes `record` stands for: itself, or for a contest its winner. */
export function requireWinner(runs: RunLookup, record: RunRecord): RunRecord {
  const winner = record.plan.contest ? winnerOf(runs, record) : record;
  if (winner) return winner;
  const label = labelOf(record);
  if (isLive(record)) throw new DeputyError(`The contest ${label} has not ended. Wait for it, or cancel it.`);
  if (record.progress.won) throw new DeputyError(`The winner of the contest ${label} has been cleaned away.`);
  throw new DeputyError(`Nothing won the contest ${label}. Name a candidate: "deputy show ${label}" lists them.`);
}

/** Like `requireWinner`, but a contest that is going, or that nothing has won, stands for itself. */
export const standInFor = (runs: RunLookup, record: RunRecord): RunRecord =>
  record.progress.won && !isLive(record) ? requireWinner(runs, record) : record;

/** What its contest has kept of a candidate that lost, unless it was resumed since. */
export function lossOf(runs: RunLookup, record: RunRecord): MemberResult | undefined {
  const { won, members } = (record.worktree && contestOf(runs, record)?.progress) ?? {};
  const result = won && won.winner !== record.id ? members?.[record.id] : undefined;
  return result?.attempt === record.attempt ? result : undefined;
}

export function resultOf(record: RunRecord): MemberResult {
  const { id, name, attempt, status, progress, plan, worktree } = record;
  const { turns, toolCalls, models, usage, score, model = choiceOf(record).model } = progress;
  const state = questionOf(record) ? "asking" : status.state === "running" ? "running" : "queued";
  const isEmpty = isDone(record) && plan.scope && !hasOwnChanges(record);
  const details = status.state === "ended" ? [status.verdict.error, isEmpty && "changed nothing", score?.note] : [];
  return {
    ...{ id, name, model, attempt, turns, toolCalls, models },
    outcome: status.state === "ended" ? status.verdict.outcome : state,
    elapsedMs: workingTimeOf(progress, Date.now()),
    cost: usage.cost,
    score: score?.value,
    detail: details.filter(Boolean).join("; ") || undefined,
    commit: worktree?.saved,
  };
}
