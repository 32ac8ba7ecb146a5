import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { addUsage, NO_USAGE, type Run, type Usage } from "../core/run/run.ts";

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
    this.#write(
      runs.map((run) => {
        const billed = run.attempt > 1 ? usageByModel(run) : {};
        return [run.id, { billed, ...this.#accounts.get(run.id), open: true, byUser }];
      }),
    );
  }

  /** For runs that were cleaned away. */
  close(ids: string[]): void {
    this.#write(ids.map((id) => [id, { open: false, billed: {} }]));
  }

  /** The parent now knows how these runs stand, and pays for what they have used since it last did. */
  settle(runs: Run[]): void {
    const changes: [string, Account][] = [];
    const unbilled = new Map<string, Usage>();
    for (const run of runs) {
      const account = this.#accounts.get(run.id);
      if (!account) continue;
      const heard = newsOf(run) ?? account.heard;
      const billed = usageByModel(run);
      if (heard === account.heard && JSON.stringify(billed) === JSON.stringify(account.billed)) continue;
      changes.push([run.id, { ...account, heard, open: run.state !== "ended", billed }]);
      for (const { model, usage } of run.models)
        unbilled.set(
          model,
          addUsage(unbilled.get(model) ?? NO_USAGE, usageSince(account.billed[model] ?? NO_USAGE, usage)),
        );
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

  #write(changes: [id: string, Account][]): void {
    if (changes.length === 0) return;
    for (const [id, account] of changes) this.#accounts.set(id, account);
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
