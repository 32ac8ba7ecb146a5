import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { addUsage, NO_USAGE, type Run, type Usage } from "../core/run/run.ts";

const ENTRY = "deputy-runs";

interface TrackedRun {
  /** The last result or question that the conversation received, as "STATE ATTEMPT TURNS". */
  heard?: string;
  /** Whether the run may still produce a result or a question. */
  open: boolean;
  /** The user started the run, so its result does not start a model turn. */
  byUser?: boolean;
  /** The same for all the runs that one call has set going. */
  batch?: string;
  /** The usage that was already added to the conversation's cost, by model. */
  billed: Record<string, Usage>;
}

interface Entry {
  session: string;
  accounts: Record<string, TrackedRun>;
}

function updateKeyOf(run: Run): string | undefined {
  // While one candidate of a contest asks, the others go on taking turns.
  if (run.state === "asking") return `asking ${run.attempt} ${run.contest ? run.question : run.turns}`;
  return run.state === "ended" ? `ended ${run.attempt} ${run.turns}` : undefined;
}

/** A question stays the same question when a restart gives its run a new attempt. */
const withoutAttempt = (key = ""): string => key.replace(/^asking \d+/, "asking");

const hasFailed = (run: Run): boolean => run.state === "ended" && !["done", "cancelled"].includes(run.outcome);

/** The runs that one conversation owns. They are written into its session, so they outlast the process. */
export class RunTracker {
  readonly #pi: ExtensionAPI;
  readonly #session: string;
  readonly #runs = new Map<string, TrackedRun>();
  /** The batches of which the conversation has received a failure. */
  readonly #failed = new Set<string>();

  constructor(pi: ExtensionAPI, { sessionManager }: ExtensionContext) {
    this.#pi = pi;
    this.#session = sessionManager.getSessionId();
    for (const entry of sessionManager.getEntries()) {
      if (entry.type !== "custom" || entry.customType !== ENTRY) continue;
      const { session, accounts } = entry.data as Entry;
      // A fork copies the entries, but the runs stay with the conversation that started them.
      if (session !== this.#session) continue;
      for (const [id, tracked] of Object.entries(accounts)) this.#runs.set(id, tracked);
    }
  }

  get all(): string[] {
    return [...this.#runs.keys()];
  }

  get open(): string[] {
    return [...this.#runs].filter(([, tracked]) => tracked.open).map(([id]) => id);
  }

  owns(id: string): boolean {
    return this.#runs.has(id);
  }

  isStartedByUser(run: Run): boolean {
    return this.#runs.get(run.id)?.byUser === true;
  }

  /**
   * The runs to announce now. A batch is announced when none of its runs is at work any more, or sooner for a question
   * or its first failure, which the parent can act on.
   */
  due(runs: Run[]): Run[] {
    const open = runs.filter(({ id }) => this.#runs.get(id)?.open);
    return [...Map.groupBy(open, ({ id }) => this.#runs.get(id)?.batch ?? id)].flatMap(([batch, members]) => {
      const updated = members.filter((run) => this.#hasUpdate(run));
      const isUrgent = (run: Run): boolean => run.state === "asking" || (hasFailed(run) && !this.#failed.has(batch));
      const isOver = members.every((run) => run.state === "ended" || run.state === "asking" || run.pause);
      return isOver || updated.some(isUrgent) ? updated : [];
    });
  }

  #hasUpdate(run: Run): boolean {
    const tracked = this.#runs.get(run.id);
    const isOld = Number(tracked?.heard?.split(" ")[1]) > run.attempt;
    return (
      tracked?.open === true &&
      !isOld &&
      !["", withoutAttempt(tracked.heard)].includes(withoutAttempt(updateKeyOf(run)))
    );
  }

  /** Starts tracking runs. What a resumed run cost under another caller is not billed to this conversation. */
  track(runs: Run[], byUser: boolean): void {
    const batch = `${runs[0]?.id} ${runs[0]?.attempt}`;
    this.#write(
      runs.map((run) => {
        const billed = run.attempt > 1 ? usageByModel(run) : {};
        return [run.id, { billed, ...this.#runs.get(run.id), open: true, byUser, batch }];
      }),
    );
  }

  /** Stops tracking runs that were removed by a clean. */
  close(ids: string[]): void {
    this.#write(ids.map((id) => [id, { open: false, billed: {} }]));
  }

  /** Records that the conversation received these runs' results, and adds their unbilled usage to its cost. */
  markDelivered(runs: Run[]): void {
    const changes: [string, TrackedRun][] = [];
    const unbilled = new Map<string, Usage>();
    for (const run of runs) {
      const tracked = this.#runs.get(run.id);
      if (!tracked) continue;
      if (tracked.batch && hasFailed(run)) this.#failed.add(tracked.batch);
      const heard = updateKeyOf(run) ?? tracked.heard;
      const billed = usageByModel(run);
      if (heard === tracked.heard && JSON.stringify(billed) === JSON.stringify(tracked.billed)) continue;
      changes.push([run.id, { ...tracked, heard, open: run.state !== "ended", billed }]);
      // A contest's usage includes its members', so what is billed for one of them counts as billed for it too.
      const contest = run.lost ? undefined : this.#runs.get(run.group ?? "");
      for (const { model, usage } of run.models) {
        const added = usageSince(tracked.billed[model] ?? NO_USAGE, usage);
        unbilled.set(model, addUsage(unbilled.get(model) ?? NO_USAGE, added));
        if (contest) contest.billed[model] = addUsage(contest.billed[model] ?? NO_USAGE, added);
      }
      if (contest && run.group) changes.push([run.group, contest]);
    }
    for (const [model, usage] of unbilled) this.#bill(model, usage);
    this.#write(changes);
  }

  #bill(name: string, { cost: total, ...tokens }: Usage): void {
    const totalTokens = Object.values(tokens).reduce((a, b) => a + b);
    if (totalTokens === 0 && total === 0) return;
    const [provider = "", ...model] = name.split("/");
    const usage = { ...tokens, totalTokens, cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total } };
    this.#pi.appendUsage({ kind: "subagent", provider, model: model.join("/"), usage });
  }

  #write(changes: [id: string, TrackedRun][]): void {
    if (changes.length === 0) return;
    for (const [id, tracked] of changes) this.#runs.set(id, tracked);
    this.#pi.appendEntry<Entry>(ENTRY, { session: this.#session, accounts: Object.fromEntries(changes) });
  }
}

function usageSince(before: Usage, now: Usage): Usage {
  const added = { ...now };
  for (const key of Object.keys(NO_USAGE) as (keyof Usage)[]) added[key] = Math.max(0, now[key] - before[key]);
  return added;
}

function usageByModel({ models }: Run): Record<string, Usage> {
  return Object.fromEntries(models.map(({ model, usage }) => [model, usage]));
}
