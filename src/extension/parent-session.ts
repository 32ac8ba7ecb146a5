import {
  buildSessionContext,
  convertToLlm,
  type ExtensionAPI,
  type ExtensionContext,
  getAgentDir,
} from "@earendil-works/pi-coding-agent";
import { answerText, MAX_ANSWER_BYTES } from "../client/delegate/answer.ts";
import { type Delegated, Delegator } from "../client/delegate/delegator.ts";
import { jobOf } from "../client/delegate/job.ts";
import type { Arguments } from "../client/delegate/request.ts";
import { connect, type Deputy } from "../client/index.ts";
import { abridged, type Run } from "../core/run/run.ts";
import { steadyNow } from "../system/clock.ts";
import { CARD_MESSAGE, type Card } from "./cards.ts";
import { askInPi } from "./dialogs.ts";
import { isShuttingDown, runningPi, watchForSignals } from "./pi-process.ts";
import { RunTracker } from "./run-tracker.ts";
import { passTrustToShell, sessionTrustOf } from "./trust.ts";

const WATCH_MS = 250;
const ESC_MS = 2000;
/** The room for each run of a notice. An answer of 2 KB comes whole. */
const NOTICE_BYTES = 3000;

/** One conversation as a caller: it makes the calls, watches its runs, and tells the model when they end. */
export class ParentSession {
  /** Its runs that have not ended, as last seen. */
  live: Run[] = [];
  isOwner = false;
  /** The user's agents and cheap models, as the tool's definition lists them. Unset until the first prompt. */
  roster: string | undefined;
  onChange: () => void = () => {};
  onPreset: (ctx: ExtensionContext) => Promise<void> = async () => {};
  readonly #pi: ExtensionAPI;
  readonly #delegator = new Delegator();
  /** Unset before the session starts and after it ends, when Pi's API may not be used. */
  #state: { ctx: ExtensionContext; tracker: RunTracker; trust?: boolean } | undefined;
  /** Set while the dialogs of its workers are being shown. */
  #dialogs: AbortController | undefined;
  #client: { key: string; deputy: Deputy } | undefined;
  #isWatching = false;
  #interruptedAt = 0;
  /** One for each command that waits for its runs. */
  readonly commands = new Set<AbortController>();
  /** The runs that a tool call is waiting for. The call delivers their results, so they get no notice. */
  readonly #awaited = new Set<string>();
  /** The runs that each open tool call names. Another caller may have started them. */
  readonly #named = new Set<string[]>();

  constructor(pi: ExtensionAPI) {
    this.#pi = pi;
    pi.on("session_start", (_event, ctx) => {
      this.#state = { ctx, tracker: new RunTracker(pi, ctx), trust: sessionTrustOf(ctx) };
      passTrustToShell(ctx);
      this.#watch(0);
    });
    pi.on("session_shutdown", () => {
      this.#state = undefined;
      this.#interruptedAt = 0;
      this.#updateDialogs();
      for (const command of this.commands) command.abort();
    });
    pi.on("message_start", ({ message }) => {
      if (message.role === "user") this.#delegator.beginTurn();
    });
  }

  /** Workers default to the model that the parent is on now. */
  get deputy(): Deputy {
    const { cwd, model, sessionManager } = this.#state?.ctx ?? {};
    const caller = sessionManager?.getSessionId();
    const env = { ...process.env, PI_PROVIDER: model?.provider, PI_MODEL: model?.id };
    const options = { cwd, caller, env, isOwner: this.isOwner, trust: this.#state?.trust };
    const key = JSON.stringify(options);
    if (this.#client?.key !== key)
      this.#client = { key, deputy: connect({ ...options, agentDir: getAgentDir(), pi: runningPi() }) };
    return this.#client.deputy;
  }

  /** The runs that this conversation has started or continued, the oldest first. */
  get runIds(): string[] {
    return this.#state?.tracker.all ?? [];
  }

  get isOpen(): boolean {
    return this.#state !== undefined;
  }

  /** The user pressed Esc at the prompt. */
  interrupt(): void {
    this.#interruptedAt = steadyNow();
    for (const command of this.commands) command.abort();
  }

  /** The id of the run that the model means. */
  async idOf(reference: string): Promise<string> {
    const [run] = await this.deputy.get([this.#delegator.idOf(reference)], { surely: true });
    return run?.id ?? reference;
  }

  warmUp(): void {
    // Ignore errors here. The real call reports them.
    if (!this.#client) this.deputy.preview("-").catch(() => {});
  }

  async delegate(call: Arguments, signal: AbortSignal | undefined, isUser = false): Promise<Delegated> {
    const awaited: string[] = [];
    const mode = this.#state?.ctx.mode;
    const named = call.jobId?.split(",").map((reference) => this.#delegator.idOf(reference)) ?? [];
    this.#named.add(named);
    this.#updateDialogs();
    watchForSignals();
    try {
      const result = await this.#delegator.call(call, {
        deputy: this.deputy,
        signal,
        isUser,
        // Pi also aborts for /compact, /new and a quit.
        cancelsOnAbort: () =>
          mode === "tui"
            ? steadyNow() - this.#interruptedAt < ESC_MS
            : this.#state !== undefined && !isShuttingDown(mode),
        own: this.#state?.tracker,
        getsNotices: this.#state?.ctx.hasUI,
        conversation: () => (this.#state ? conversationOf(this.#state.ctx) : []),
        onWork: (runs) => {
          awaited.push(...runs.map(({ id }) => id));
          for (const id of awaited) this.#awaited.add(id);
          this.#follow(runs, isUser);
        },
      });
      if (call.diff) return result;
      this.#state?.tracker.markDelivered(result.jobs);
      this.live = this.live.filter(({ id }) => !result.jobs.some((job) => job.id === id && job.state === "ended"));
      this.onChange();
      return result;
    } finally {
      for (const id of awaited) this.#awaited.delete(id);
      this.#named.delete(named);
      this.#updateDialogs();
    }
  }

  /** Tracks a run again after the user resumed it. */
  resumed(run: Run): void {
    if (this.#state?.tracker.owns(run.id)) this.#follow([run], true);
  }

  #follow(runs: Run[], byUser: boolean): void {
    this.#state?.tracker.track(runs, byUser);
    this.live = [...this.live.filter(({ id }) => !runs.some((run) => run.id === id)), ...runs];
    this.onChange();
    this.#watch(WATCH_MS);
  }

  /** Polls the open runs. Print and JSON modes do not poll: they show no notices, and must be free to exit. */
  #watch(pauseMs: number): void {
    this.#updateDialogs();
    if (this.#isWatching || !this.#state?.ctx.hasUI || this.#state.tracker.open.length === 0) return;
    this.#isWatching = true;
    setTimeout(async () => {
      const next = await this.#poll().then(
        () => WATCH_MS,
        () => 20 * WATCH_MS,
      );
      this.#isWatching = false;
      this.#watch(next);
    }, pauseMs).unref();
  }

  #updateDialogs(): void {
    const ctx = this.#state?.ctx;
    const runs = (): string[] => [this.#state?.tracker.open ?? [], ...this.#named].flat();
    if (runs().length === 0 || !ctx?.hasUI) {
      this.#dialogs?.abort();
      this.#dialogs = undefined;
    } else if (!this.#dialogs) {
      this.#dialogs = new AbortController();
      void this.deputy.answerDialogs(askInPi(ctx.ui), { runs, signal: this.#dialogs.signal });
    }
  }

  async #poll(): Promise<void> {
    const ids = this.#state?.tracker.open ?? [];
    if (ids.length === 0) return;
    const runs = await this.deputy.glance({ runs: ids });
    if (!this.#state) return;
    const { ctx, tracker } = this.#state;
    const seen = new Set(runs.map(({ id }) => id));
    const open = new Set(tracker.open);
    tracker.close(ids.filter((id) => !seen.has(id)));
    this.live = runs.filter((run) => run.state !== "ended" && open.has(run.id));
    this.onChange();

    const dueAmong = (some: Run[]): Run[] =>
      ctx.isIdle() && !ctx.hasPendingMessages() ? tracker.due(some.filter(({ id }) => !this.#awaited.has(id))) : [];
    if (dueAmong(runs).length === 0) return;
    // A glance has only the start of each answer. The conversation may move on while the whole runs are fetched.
    const whole = await this.deputy.get(runs);
    const due = this.#state?.tracker === tracker ? dueAmong(whole) : [];
    if (due.length > 0) this.#announce(due, whole, tracker);
  }

  #announce(updated: Run[], siblings: Run[], tracker: RunTracker): void {
    const notice = { notes: ["Notice from the delegate tool, not from the user."], jobs: updated.map(jobOf), siblings };
    const content = answerText(notice, Math.min(MAX_ANSWER_BYTES, NOTICE_BYTES * updated.length));
    const triggerTurn = updated.some(
      (run) => !tracker.isStartedByUser(run) && !(run.state === "ended" && run.outcome === "cancelled"),
    );
    tracker.markDelivered(updated);
    this.#delegator.noticed(updated);
    // A wait marks them as collected, so that other callers do not list them as open.
    this.deputy.wait(updated, { timeoutMs: 0 }).catch(() => {});
    const runs = updated.map((run) => abridged(run, NOTICE_BYTES));
    const details = { runs, notes: [], isQuiet: !updated.some((run) => tracker.isStartedByUser(run)) };
    this.#pi.sendMessage<Card>({ customType: CARD_MESSAGE, content, display: true, details }, { triggerTurn });
  }
}

/** The conversation for a forked agent, without the current reply, whose tool calls have no results yet. */
function conversationOf({ sessionManager }: ExtensionContext): object[] {
  const { messages } = buildSessionContext(sessionManager.getEntries(), sessionManager.getLeafId());
  const llmMessages = convertToLlm(messages).filter(({ role }) => ["user", "assistant", "toolResult"].includes(role));
  const last = llmMessages.findLastIndex(({ role }) => role === "assistant");
  const reply = llmMessages[last];
  const calls = reply?.role === "assistant" ? reply.content.filter((block) => block.type === "toolCall") : [];
  const isOpen = llmMessages.slice(last).filter(({ role }) => role === "toolResult").length < calls.length;
  return (isOpen ? llmMessages.slice(0, last) : llmMessages).map((message) => ({ ...message, details: undefined }));
}
