import {
  buildSessionContext,
  convertToLlm,
  type ExtensionAPI,
  type ExtensionContext,
  getAgentDir,
} from "@earendil-works/pi-coding-agent";
import { answerText, jobOf } from "../client/delegate/answer.ts";
import { type Delegated, Delegator } from "../client/delegate/delegator.ts";
import type { Arguments } from "../client/delegate/request.ts";
import { connect, type Deputy } from "../client/index.ts";
import type { Run } from "../core/run/run.ts";
import { CARD, type Card } from "./cards.ts";
import { isDying, runningPi, watchForDeath } from "./pi-process.ts";
import { RunTracker } from "./run-tracker.ts";

const WATCH_MS = 250;
const ESC_MS = 2000;
const NOTICE_BYTES = 2500;

/** One conversation as a caller: it makes the calls, watches its runs, and tells the model when they end. */
export class ParentSession {
  /** Its runs that have not ended, as last seen. */
  live: Run[] = [];
  isOwner = false;
  onChange: () => void = () => {};
  onPreset: (ctx: ExtensionContext) => Promise<void> = async () => {};
  readonly #pi: ExtensionAPI;
  readonly #delegator = new Delegator();
  /** Unset before the session starts and after it ends, when Pi's API may not be used. */
  #state: { ctx: ExtensionContext; books: RunTracker } | undefined;
  #client: { key: string; deputy: Deputy } | undefined;
  #isWatching = false;
  #interruptedAt = 0;
  /** One for each command that waits for its runs. */
  readonly commands = new Set<AbortController>();
  /** Runs whose result a call is waiting to hand over. */
  readonly #attended = new Set<string>();

  constructor(pi: ExtensionAPI) {
    this.#pi = pi;
    pi.on("session_start", (_event, ctx) => {
      this.#state = { ctx, books: new RunTracker(pi, ctx) };
      this.#watch(0);
    });
    pi.on("session_shutdown", () => {
      this.#state = undefined;
      this.#interruptedAt = 0;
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
    const key = JSON.stringify([cwd, caller, env, this.isOwner]);
    if (this.#client?.key !== key)
      this.#client = {
        key,
        deputy: connect({ agentDir: getAgentDir(), cwd, env, pi: runningPi(), caller, isOwner: this.isOwner }),
      };
    return this.#client.deputy;
  }

  get isOpen(): boolean {
    return this.#state !== undefined;
  }

  /** The user pressed Esc at the prompt. */
  interrupt(): void {
    this.#interruptedAt = Date.now();
    for (const command of this.commands) command.abort();
  }

  /** The id of the run that the model means. */
  async idOf(reference: string): Promise<string> {
    const [run] = await this.deputy.get([this.#delegator.idOf(reference)], { surely: true });
    return run?.id ?? reference;
  }

  warmUp(): void {
    // The call itself reports whatever is wrong.
    if (!this.#client) this.deputy.preview("-").catch(() => {});
  }

  async delegate(call: Arguments, signal: AbortSignal | undefined, isUser = false): Promise<Delegated> {
    const attended: string[] = [];
    const mode = this.#state?.ctx.mode;
    watchForDeath();
    try {
      const result = await this.#delegator.call(call, {
        deputy: this.deputy,
        signal,
        isUser,
        // Pi also aborts for /compact, /new and a quit.
        cancelsOnAbort: () =>
          mode === "tui" ? Date.now() - this.#interruptedAt < ESC_MS : this.#state !== undefined && !isDying(mode),
        conversation: () => (this.#state ? conversationOf(this.#state.ctx) : []),
        onWork: (runs) => {
          attended.push(...runs.map(({ id }) => id));
          for (const id of attended) this.#attended.add(id);
          this.#follow(runs, isUser);
        },
      });
      this.#state?.books.settle(result.jobs);
      this.live = this.live.filter(({ id }) => !result.jobs.some((job) => job.id === id && job.state === "ended"));
      this.onChange();
      return result;
    } finally {
      for (const id of attended) this.#attended.delete(id);
    }
  }

  /** For a run that the user has set going again. */
  resumed(run: Run): void {
    if (this.#state?.books.owns(run.id)) this.#follow([run], true);
  }

  #follow(runs: Run[], byUser: boolean): void {
    this.#state?.books.adopt(runs, byUser);
    this.live = [...this.live.filter(({ id }) => !runs.some((run) => run.id === id)), ...runs];
    this.onChange();
    this.#watch(WATCH_MS);
  }

  /** Print and JSON modes have nobody to tell, and must be free to exit. */
  #watch(pauseMs: number): void {
    if (this.#isWatching || !this.#state?.ctx.hasUI || this.#state.books.open.length === 0) return;
    this.#isWatching = true;
    setTimeout(async () => {
      const next = await this.#look().then(
        () => WATCH_MS,
        () => 20 * WATCH_MS,
      );
      this.#isWatching = false;
      this.#watch(next);
    }, pauseMs).unref();
  }

  async #look(): Promise<void> {
    const ids = this.#state?.books.open ?? [];
    if (ids.length === 0) return;
    const runs = await this.deputy.glance({ runs: ids });
    if (!this.#state) return;
    const { ctx, books } = this.#state;
    const seen = new Set(runs.map(({ id }) => id));
    const open = new Set(books.open);
    books.close(ids.filter((id) => !seen.has(id)));
    this.live = runs.filter((run) => run.state !== "ended" && open.has(run.id));
    this.onChange();

    const news = runs.filter((run) => books.hasNews(run) && !this.#attended.has(run.id));
    if (news.length === 0 || !ctx.isIdle() || ctx.hasPendingMessages()) return;
    const jobs = news.map(jobOf);
    const lead =
      "Notice from the delegate tool, not from the user. Answers are cut short: call with a jobId for one whole.";
    const content = answerText({ notes: [lead], jobs, unstarted: [] }, NOTICE_BYTES);
    const wakes = news.some((run) => !books.isUsers(run) && !(run.state === "ended" && run.outcome === "cancelled"));
    books.settle(news);
    const details = { runs: news, notes: [], isQuiet: !news.some((run) => books.isUsers(run)) };
    this.#pi.sendMessage<Card>({ customType: CARD, content, display: true, details }, { triggerTurn: wakes });
  }
}

/** Less the reply that is making this call: its tool calls have no results yet. */
function conversationOf({ sessionManager }: ExtensionContext): object[] {
  const { messages } = buildSessionContext(sessionManager.getEntries(), sessionManager.getLeafId());
  const spoken = convertToLlm(messages).filter(({ role }) => ["user", "assistant", "toolResult"].includes(role));
  const last = spoken.findLastIndex(({ role }) => role === "assistant");
  const reply = spoken[last];
  const calls = reply?.role === "assistant" ? reply.content.filter((block) => block.type === "toolCall") : [];
  const isOpen = spoken.slice(last).filter(({ role }) => role === "toolResult").length < calls.length;
  return (isOpen ? spoken.slice(0, last) : spoken).map((message) => ({ ...message, details: undefined }));
}
