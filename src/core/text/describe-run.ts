import { labelOf, type Outcome, type Run } from "../run/run.ts";
import { formatDuration } from "./duration.ts";
import { oneLine, plural } from "./text.ts";

const MAX_CHANGES_SHOWN = 20;

export type Standing = Outcome | "queued" | "running" | "asking";

export function standingOf(run: Run): Standing {
  return run.state === "ended" ? run.outcome : run.state;
}

/** Such as "2 failed, 1 running, 9 done", with the bad news first. */
export function tallyOf(standings: string[]): string {
  const counts = Map.groupBy(standings.toSorted(byUrgency), (standing) => standing);
  return [...counts].map(([standing, { length }]) => `${length} ${standing}`).join(", ");
}

const URGENCY = [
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

export function byUrgency(a: string, b: string): number {
  return URGENCY.indexOf(a) - URGENCY.indexOf(b);
}

export function formatCost(dollars: number): string {
  return `$${dollars.toFixed(dollars === 0 || dollars >= 0.1 ? 2 : 4)}`;
}

/** What the run is doing or waiting for, or what went wrong. */
export function detailOf(run: Run): string | undefined {
  if (run.state === "queued") return `waiting for ${run.waitingFor}`;
  if (run.state === "asking") return run.question;
  return run.state === "running" ? run.activity : run.error;
}

export function summaryOf(run: Run): string {
  const reason = run.state === "ended" && !["idle", run.outcome].includes(run.endReason) ? ` (${run.endReason})` : "";
  const figures = [
    run.node ? `${run.model} at ${run.node}` : run.model,
    plural(run.turns, "turn"),
    formatDuration(run.elapsedMs),
    formatCost(run.usage.cost),
  ];
  const detail = detailOf(run);
  return `${labelOf(run)} ${standingOf(run)}${reason} · ${figures.join(" · ")}${detail ? ` · ${detail}` : ""}`;
}

/** What Deputy saw, as labelled lines. */
export function evidenceOf({ changed = [], verification, contradictions, worktree, branch, applied }: Run): string[][] {
  const more =
    changed.length > MAX_CHANGES_SHOWN ? [["changed", `and ${changed.length - MAX_CHANGES_SHOWN} more`]] : [];
  return [
    ...changed.slice(0, MAX_CHANGES_SHOWN).map(({ path, status }) => [status, path]),
    ...more,
    ...verification.map(({ command, exitCode }) =>
      exitCode === 0 ? ["passed", command] : ["failed", `${command} (exit status ${exitCode})`],
    ),
    ...contradictions.map((claim) => ["untrue", claim]),
    ...Object.entries({ worktree, branch: branch && applied ? `${branch} (applied)` : branch }).flatMap(
      ([label, value]) => (value ? [[label, value]] : []),
    ),
  ];
}

/** The models that the run moved on from. */
export function leftModelsOf({ models, model }: Run): string[] {
  return models.flatMap((use) =>
    use.left && use.model !== model ? [`Left ${use.model} (${use.left.cause}): ${oneLine(use.left.error, 300)}`] : [],
  );
}
