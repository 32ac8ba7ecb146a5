import { setImmediate as nextTurn } from "node:timers/promises";
import {
  type Api,
  type AssistantMessage,
  type AssistantMessageEventStream,
  createAssistantMessageEventStream,
  isContextOverflow,
  isRetryableAssistantError,
  type Model,
} from "@earendil-works/pi-ai";
import type { AgentSession, ModelRuntime } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import type { AttemptSpec, RequestOrder, RequestUpdate } from "../core/protocol/host.ts";
import type { Timing } from "../core/run/events.ts";
import { type Failure, retryAfterOf } from "../core/run/failure.ts";
import { selectsAny } from "../core/run/plan.ts";
import { formatDuration, LONGEST_TIMER_MS } from "../core/text/duration.ts";
import { clip } from "../core/text/text.ts";
import { findModel, nameOf } from "./models.ts";
import { textIn, usageOf } from "./session/translate.ts";

type Stream = ModelRuntime["streamSimple"];
type Context = Parameters<Stream>[1];
type Options = NonNullable<Parameters<Stream>[2]>;

const PULSE_MS = 250;
const DRAFT_CHARS = 4000;
const EVENTS_IN_A_ROW = 100;

interface Call {
  ask: number;
  model: Model<Api>;
  context: Context;
  options: Options;
  output: AssistantMessageEventStream;
  hasStarted: boolean;
}

/**
 * Stands between one session and its providers. Each request waits for the service's word, and each failure is reported
 * and tried again as the service says, on this model or the next. So the session sees one reply for one request,
 * however many tries it took, and no tool can run twice.
 */
export class RequestGate {
  /** For the session, in place of the host's own. */
  readonly runtime: ModelRuntime;
  session: AgentSession | undefined;
  /** Of every request, failed ones and summaries included. */
  cost = 0;
  /** Of the last request that was answered. */
  timing: Timing | undefined;
  readonly #real: ModelRuntime;
  readonly #spec: AttemptSpec;
  readonly #tell: (news: RequestUpdate) => void;
  readonly #waiting = new Map<number, (order: RequestOrder | undefined) => void>();
  #choice: number;
  #lastAsk = 0;

  constructor(real: ModelRuntime, spec: AttemptSpec, tell: (news: RequestUpdate) => void) {
    this.#real = real;
    this.#spec = spec;
    this.#tell = tell;
    this.#choice = spec.choice;
    const stream: Stream = (model, context, options) => this.#stream(model, context, options ?? {});
    this.runtime = new Proxy(real, {
      get(target, name) {
        const value = Reflect.get(target, name);
        return name === "streamSimple" ? stream : typeof value === "function" ? value.bind(target) : value;
      },
    });
  }

  receive(order: RequestOrder): void {
    this.#waiting.get(order.ask)?.(order);
  }

  #stream(model: Model<Api>, context: Context, options: Options): AssistantMessageEventStream {
    const selected = this.session?.model;
    const isSelected = selected !== undefined && nameOf(selected) === nameOf(model);
    const isVirtual = selected !== undefined && !this.#real.getPhysicalModel(selected.provider, selected.id);
    // An extension that asks some other model does so on its own account.
    if (!isSelected && !isVirtual) return this.#real.streamSimple(model, context, options);

    const call = {
      ask: ++this.#lastAsk,
      model,
      context,
      options,
      output: createAssistantMessageEventStream(),
      hasStarted: false,
    };
    const summary = options.sessionId !== this.session?.sessionId;
    const routed = nameOf(model) === this.#spec.plan.chain[this.#choice]?.model ? undefined : nameOf(model);
    this.#tell({ type: "request", ask: call.ask, summary, routed });
    void this.#serve(call).then((message) => {
      const { stopReason: reason } = message;
      const failed = reason === "error" || reason === "aborted";
      call.output.push(
        failed ? { type: "error", reason, error: message } : { type: "done", reason: reason as "stop", message },
      );
    });
    return call.output;
  }

  async #serve(call: Call): Promise<AssistantMessage> {
    const { ask, options } = call;
    let lastFailed: AssistantMessage | undefined;
    for (;;) {
      const order = await this.#nextOrder(ask, options.signal);
      if (!order) this.#tell({ type: "settled", ask, result: "dropped", usage: usageOf(undefined) });
      if (order?.type !== "send")
        return unanswered(lastFailed ?? call.model, order ? "error" : "aborted", order?.error);

      const { message, failure } = await this.#try(call, order);
      const usage = usageOf(message.usage);
      this.cost += usage.cost;
      const aborted = failure !== undefined && options.signal?.aborted === true;
      this.#tell({ type: "settled", ask, result: aborted ? "dropped" : (failure ?? "served"), usage });
      if (!failure) return message;
      if (aborted) return unanswered(message, "aborted");
      lastFailed = message;
    }
  }

  /** Undefined when the worker is stopped first. */
  async #nextOrder(ask: number, signal: AbortSignal | undefined): Promise<RequestOrder | undefined> {
    if (signal?.aborted) return undefined;
    const { promise, resolve } = Promise.withResolvers<RequestOrder | undefined>();
    const giveUp = (): void => resolve(undefined);
    signal?.addEventListener("abort", giveUp);
    this.#waiting.set(ask, resolve);
    const order = await promise;
    this.#waiting.delete(ask);
    signal?.removeEventListener("abort", giveUp);
    return order;
  }

  async #try(
    call: Call,
    order: RequestOrder & { type: "send" },
  ): Promise<{ message: AssistantMessage; failure?: Failure }> {
    const seen: Omit<Failure, "text"> = {};
    const stop = new AbortController();
    const silence = Promise.withResolvers<never>();
    const watchdog = setTimeout(
      () => {
        seen.silent = true;
        silence.reject(new Error(`No token came for ${formatDuration(order.silenceMs)}.`));
        stop.abort();
      },
      Math.min(order.silenceMs || Infinity, LONGEST_TIMER_MS),
    );

    const onResponse: Options["onResponse"] = (response, model) => {
      Object.assign(seen, { status: response.status, retryAfterMs: retryAfterOf(response.headers, Date.now()) });
      return call.options.onResponse?.(response, model);
    };
    let events = 0;
    // Pi parses all that has arrived without a break, so a flood of tokens would stall the host's other workers.
    const onProviderStreamEvent: Options["onProviderStreamEvent"] = async (data, model) => {
      await call.options.onProviderStreamEvent?.(data, model);
      if (++events % EVENTS_IN_A_ROW === 0) await nextTurn();
    };
    const exchange = async (): Promise<AssistantMessage> => {
      await this.#moveTo(order.choice, call);
      const signal = call.options.signal ? AbortSignal.any([call.options.signal, stop.signal]) : stop.signal;
      const stream = this.#real.streamSimple(call.model, call.context, {
        ...call.options,
        signal,
        onResponse,
        onProviderStreamEvent,
        maxRetries: 0,
      });
      return await this.#listen(call, stream, watchdog);
    };
    const message = await Promise.race([silence.promise, exchange()]).catch((error) =>
      unanswered(call.model, "error", messageOf(error)),
    );
    clearTimeout(watchdog);

    if (message.stopReason !== "error" && message.stopReason !== "aborted") return { message };
    const piSays = isContextOverflow(message) ? "overflow" : isRetryableAssistantError(message) ? "retry" : undefined;
    return { message, failure: { ...seen, piSays, text: clip(message.errorMessage ?? "The request failed.", 2000) } };
  }

  /** Keep-alives never become events, so only real tokens hold the watchdog off. */
  async #listen(call: Call, stream: AssistantMessageEventStream, watchdog: NodeJS.Timeout): Promise<AssistantMessage> {
    // Only extensions look at a reply while it streams. Sparing the others saves work for every token.
    const isWatched = selectsAny(this.#spec.plan.extensions);
    let pulse: NodeJS.Timeout | undefined;
    const sentAt = Date.now();
    let firstTokenAt: number | undefined;
    for await (const event of stream) {
      if (event.type === "done" || event.type === "error") break;
      if (isWatched && (event.type !== "start" || !call.hasStarted)) call.output.push(event);
      call.hasStarted = true;
      if (event.type === "start") continue;
      watchdog.refresh();
      if (!firstTokenAt) this.#tell({ type: "heard", ask: call.ask, draft: "" });
      firstTokenAt ??= Date.now();
      // Pi goes on filling in this same message.
      const { partial } = event;
      pulse ??= setTimeout(() => {
        pulse = undefined;
        this.#tell({ type: "heard", ask: call.ask, draft: textIn(partial.content).slice(-DRAFT_CHARS) });
      }, PULSE_MS);
    }
    clearTimeout(pulse);
    this.timing = firstTokenAt ? { firstTokenMs: firstTokenAt - sentAt, totalMs: Date.now() - sentAt } : undefined;
    return await stream.result();
  }

  async #moveTo(choice: number, call: Call): Promise<void> {
    const wanted = this.#spec.plan.chain[choice];
    if (!wanted || !this.session || (choice === this.#choice && choice === this.#spec.choice)) return;
    const model = findModel(this.#real, wanted.model);
    if (!model) throw new Error(`Pi has no such model: ${wanted.model}`);
    if (choice !== this.#choice) {
      await this.session.setModel(model);
      if (wanted.thinking) this.session.setThinkingLevel(wanted.thinking);
      this.#choice = choice;
    }
    if (nameOf(call.model) === wanted.model) return;
    const { thinkingLevel } = this.session;
    const maxTokens = call.options.maxTokens && Math.min(call.options.maxTokens, model.maxTokens || Infinity);
    call.model = model;
    call.options = { ...call.options, maxTokens, reasoning: thinkingLevel === "off" ? undefined : thinkingLevel };
  }
}

/** A reply that did not come. It keeps what a failed one had said, but not its usage, which has been reported already. */
function unanswered(
  from: Model<Api> | AssistantMessage,
  stopReason: "error" | "aborted",
  errorMessage?: string,
): AssistantMessage {
  const nothing = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const { api, provider } = from;
  return {
    role: "assistant",
    ...("role" in from ? { content: from.content, model: from.model } : { content: [], model: from.id }),
    api,
    provider,
    usage: { ...nothing, totalTokens: 0, cost: { ...nothing, total: 0 } },
    stopReason,
    errorMessage,
    timestamp: Date.now(),
  };
}
