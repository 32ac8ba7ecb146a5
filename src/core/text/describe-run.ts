import type { Contest, ContestMember, Flow, Phase } from "../run/run.ts";
import { labelOf, type Run, type RunStatus, type TestChange, type Verification } from "../run/run.ts";
import { formatDuration } from "./duration.ts";
import { oneLine, plural } from "./text.ts";

const MAX_CHANGES_SHOWN = 20;

export function statusOf(run: Run): RunStatus {
  return run.state === "ended" ? run.outcome : run.state;
}

/** A run's status, or one of the two that only lists have: a task that was refused, and any run in the background. */
export type ListedStatus = RunStatus | "not started" | "going on";

/** The bad news first. */
const URGENCY: ListedStatus[] = [
  "failed",
  "blocked",
  "partial",
  "not started",
  "cancelled",
  "asking",
  "running",
  "queued",
  "going on",
  "done",
];

export function byUrgency(a: ListedStatus, b: ListedStatus): number {
  return URGENCY.indexOf(a) - URGENCY.indexOf(b);
}

export function sortByUrgency<R extends Run>(runs: R[]): R[] {
  return runs.toSorted((a, b) => byUrgency(statusOf(a), statusOf(b)));
}

/** Such as "2 failed, 1 running, 9 done". */
export function countByStatus(statuses: ListedStatus[]): string {
  const counts = Map.groupBy(statuses.toSorted(byUrgency), (status) => status);
  return [...counts].map(([status, { length }]) => `${length} ${status}`).join(", ");
}

export function formatCost(dollars: number): string {
  return `$${dollars.toFixed(dollars === 0 || dollars >= 0.1 ? 2 : 4)}`;
}

export function describeTestChange({ path, what, asked, passesRestored }: TestChange): string {
  if (asked) return `${path}: ${what}. The task says: "${asked}"`;
  if (passesRestored === undefined) return `${path}: ${what}`;
  return `${path}: ${what}. The check ${passesRestored ? "also passes" : "does not pass"} with it put back.`;
}

export function doubtsAbout(contradictions: string[], testChanges: TestChange[]): string[] {
  const weakened = testChanges.filter(({ weakens, passesRestored }) => weakens && !passesRestored);
  return [...contradictions, ...weakened.slice(0, MAX_CHANGES_SHOWN).map(describeTestChange)];
}

export function describeFailure({
  exitCode,
  cannotStart,
  failsWithoutChange,
}: Omit<Verification, "command" | "tail">): string {
  const otherwise = failsWithoutChange ? "also fails without the change" : "passes without the change";
  const note = cannotStart ? "cannot start" : failsWithoutChange !== undefined && otherwise;
  return `exit status ${exitCode}${note ? `; ${note}` : ""}`;
}

/** What the run is doing or waiting for, what went wrong, or what there is to doubt. */
export function detailOf(run: Run): string | undefined {
  if (run.state === "queued") return `waiting for ${run.waitingFor}`;
  if (run.state === "asking") return run.question;
  if (run.state === "running") return run.activity;
  const [doubt, ...others] = run.doubts ?? [];
  return run.error ?? (doubt && `doubt: ${doubt}${others.length > 0 ? ` (and ${others.length} more)` : ""}`);
}

/** Where a run's changes stand, in one word. Empty for a reader, and for changes that were made in place. */
export function workStateOf({ applied, lost, unapplied, undone }: Run): string {
  return applied ? "applied" : lost ? "lost" : unapplied ? "unapplied" : undone ? "undone" : "";
}

/** What a paused run waits for, unless the caller has been `told` that already. */
export function newPauseOf(run: Run, told: string[]): string | undefined {
  const detail = run.pause && detailOf(run);
  return detail && !told.includes(detail) ? detail : undefined;
}

/** Such as "3 turns · 12s · $0.02". */
export function describeEffort(turns: number, elapsedMs: number, cost: number): string {
  return `${plural(turns, "turn")} · ${formatDuration(elapsedMs)} · ${formatCost(cost)}`;
}

export function summaryOf(run: Run): string {
  const reason = run.state === "ended" && !["idle", run.outcome].includes(run.endReason) ? ` (${run.endReason})` : "";
  const model = run.node ? `${run.model} at ${run.node}` : run.model;
  const effort = describeEffort(run.turns, run.elapsedMs, run.usage.cost);
  return [`${labelOf(run)} ${statusOf(run)}${reason}`, model, effort, detailOf(run)].filter(Boolean).join(" · ");
}

interface EvidenceLine {
  label: string;
  value: string;
  tone?: "success" | "error";
}

/** What Deputy saw, as labelled lines. A run in a stored card may be from a release that had no `testChanges`. */
export function evidenceOf(run: Run): EvidenceLine[] {
  const { changed = [], testChanges = [], worktree, branch } = run;
  const hidden = changed.length - MAX_CHANGES_SHOWN;
  const lines = changed
    .slice(0, MAX_CHANGES_SHOWN)
    .map(({ path, status }): EvidenceLine => ({ label: status, value: path }));
  if (hidden > 0) lines.push({ label: "changed", value: `and ${hidden} more` });
  for (const { command, ...result } of run.verification) {
    if (result.exitCode === 0) lines.push({ label: "passed", value: command, tone: "success" });
    else lines.push({ label: "failed", value: `${command} (${describeFailure(result)})`, tone: "error" });
  }
  for (const change of testChanges.slice(0, MAX_CHANGES_SHOWN)) {
    const tone = change.weakens && !change.passesRestored && !change.asked ? "error" : undefined;
    lines.push({ label: "test", value: describeTestChange(change), tone });
  }
  if (testChanges.length > MAX_CHANGES_SHOWN)
    lines.push({ label: "test", value: `and ${testChanges.length - MAX_CHANGES_SHOWN} more` });
  for (const claim of run.contradictions) lines.push({ label: "untrue", value: claim, tone: "error" });
  if (worktree) lines.push({ label: "worktree", value: worktree });
  if (run.stackedOn) lines.push({ label: "builds on", value: run.stackedOn.join(", ") });
  if (branch) lines.push({ label: "branch", value: run.applied ? `${branch} (applied)` : branch });
  return [...(run.contest ? standingsOf(run.contest) : []), ...(run.flow ? progressOf(run.flow) : []), ...lines];
}

/** Such as "2 running, 9 done (4 reused), 1 not done". */
export function countSteps({ running, done, reused, failed }: Phase): string {
  const counts = [
    running && `${running} running`,
    done && `${done} done${reused ? ` (${reused} reused)` : ""}`,
    failed && `${failed} not done`,
  ];
  return counts.filter(Boolean).join(", ") || "no steps";
}

/** A flow's phases and its last lines. */
export function progressOf({ phases, log }: Flow): EvidenceLine[] {
  return [
    ...phases.map((phase) => ({
      label: phase.title ? "phase" : "steps",
      value: [phase.title, countSteps(phase), formatCost(phase.cost)].filter(Boolean).join(" · "),
    })),
    ...log.map((value) => ({ label: "log", value })),
  ];
}

function standingsOf({ winner, why, candidates, judge }: Contest): EvidenceLine[] {
  const won = candidates.find(({ id }) => id === winner);
  return [
    ...(won ? [{ label: "winner", value: `${labelOf(won)}. ${why}`, tone: "success" as const }] : []),
    ...candidates.map((candidate) => ({ label: "candidate", value: describeMember(candidate) })),
    ...(judge ? [{ label: "judge", value: describeMember(judge) }] : []),
  ];
}

export function describeMember({ outcome, model, cost, score, detail, ...member }: ContestMember): string {
  const facts = [`${labelOf(member)} ${outcome}`, score !== undefined && `score ${score}`, model, formatCost(cost)];
  return [...facts, detail && oneLine(detail, 400)].filter(Boolean).join(" · ");
}

/** One line for each model that the run gave up on, with the reason. */
export function describeFallbacks({ models, model }: Run): string[] {
  return models.flatMap((use) =>
    use.left && use.model !== model ? [`Left ${use.model} (${use.left.cause}): ${oneLine(use.left.error, 300)}`] : [],
  );
}
