import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { NO_USAGE, type Run, type Usage } from "../core/run/run.ts";

const ENTRY = "deputy-runs";

interface Account {
  /** The last end or question that the parent has heard of. */
  heard?: string;
  /** Whether there is more to hear. */
  open: boolean;
  /** The user started it, so its end wakes no model. */
  byUser?: boolean;
  /** What has joined the parent's cost, by model. */
  billed: Record<string, Usage>;
}

interface Entry {
  session: string;
  accounts: Record<string, Account>;
}

const newsOf = (run: Run): string | undefined =>
  run.state === "ended" || run.state === "asking" ? `${run.state} ${run.attempt} ${run.turns}` : undefined;

/** The runs that one conversation owns. They are written into its session, so they outlast the process. */
export class RunTracker {
  readonly #pi: ExtensionAPI;
  readonly #session: string;
  readonly #accounts = new Map<string, Account>();

  constructor(pi: ExtensionAPI, { sessionManager }: ExtensionContext) {
    this.#pi = pi;
    this.#session = sessionManager.getSessionId();
    for (const entry of sessionManager.getEntries()) {
      if (entry.type !== "custom" || entry.customType !== ENTRY) continue;
      const { session, accounts } = entry.data as Entry;
      // A fork copies the entries, but the runs stay with the conversation that started them.
      if (session !== this.#session) continue;
      for (const [id, account] of Object.entries(accounts)) this.#accounts.set(id, account);
    }
  }

  get open(): string[] {
    return [...this.#accounts].filter(([, account]) => account.open).map(([id]) => id);
  }

  owns(id: string): boolean {
    return this.#accounts.has(id);
  }

  isUsers(run: Run): boolean {
    return this.#accounts.get(run.id)?.byUser === true;
  }

  hasNews(run: Run): boolean {
    const account = this.#accounts.get(run.id);
    const isOld = Number(account?.heard?.split(" ")[1]) > run.attempt;
    return account?.open === true && !isOld && ![undefined, account.heard].includes(newsOf(run));
  }

  /** What another caller's run had cost before this one took it up is not billed here. */
  adopt(runs: Run[], byUser: boolean): void {
    this.#write(runs, (run, account) => ({
      billed: run.attempt > 1 ? usageByModel(run) : {},
      ...account,
      open: true,
      byUser,
    }));
  }

  /** For runs that were cleaned away. */
  close(ids: string[]): void {
    this.#write(
      ids.map((id) => ({ id })),
      () => ({ open: false, billed: {} }),
    );
  }

  /** The parent now knows how these runs stand, and pays for what they have used since it last did. */
  settle(runs: Run[]): void {
    const changed = runs.filter((run) => {
      const account = this.#accounts.get(run.id);
      const isSame = JSON.stringify(account?.billed) === JSON.stringify(usageByModel(run));
      return account && !(isSame && account.heard === (newsOf(run) ?? account.heard));
    });
    for (const [name, uses] of Map.groupBy(this.#unbilled(changed), ({ model }) => model)) {
      const sum = (key: keyof Usage): number => uses.reduce((total, { owed }) => total + owed(key), 0);
      const tokens = {
        input: sum("input"),
        output: sum("output"),
        cacheRead: sum("cacheRead"),
        cacheWrite: sum("cacheWrite"),
      };
      const totalTokens = Object.values(tokens).reduce((a, b) => a + b);
      const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: sum("cost") };
      const [provider = "", ...model] = name.split("/");
      if (totalTokens > 0 || cost.total > 0)
        this.#pi.appendUsage({
          kind: "subagent",
          provider,
          model: model.join("/"),
          usage: { ...tokens, totalTokens, cost },
        });
    }
    this.#write(changed, (run, account) => ({
      ...account,
      heard: newsOf(run) ?? account?.heard,
      open: run.state !== "ended",
      billed: usageByModel(run),
    }));
  }

  #unbilled(runs: Run[]): { model: string; owed(key: keyof Usage): number }[] {
    return runs.flatMap((run) =>
      run.models.map(({ model, usage }) => {
        const paid = this.#accounts.get(run.id)?.billed[model] ?? NO_USAGE;
        return { model, owed: (key: keyof Usage) => Math.max(0, usage[key] - paid[key]) };
      }),
    );
  }

  #write<R extends { id: string }>(runs: R[], update: (run: R, account: Account | undefined) => Account): void {
    if (runs.length === 0) return;
    const accounts = Object.fromEntries(runs.map((run) => [run.id, update(run, this.#accounts.get(run.id))]));
    for (const [id, account] of Object.entries(accounts)) this.#accounts.set(id, account);
    this.#pi.appendEntry<Entry>(ENTRY, { session: this.#session, accounts });
  }
}

function usageByModel({ models }: Run): Record<string, Usage> {
  return Object.fromEntries(models.map(({ model, usage }) => [model, usage]));
}
