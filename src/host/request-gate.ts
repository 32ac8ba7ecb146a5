import { setImmediate as nextTurn } from "node:timers/promises";
import {
  type Api,
  type AssistantMessage,
  type AssistantMessageEventStream,
  createAssistantMessageEventStream,
  type Model,
} from "@earendil-works/pi-ai";
import type { AgentSession, ModelRuntime } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import type { AttemptSpec, RequestOrder, RequestUpdate } from "../core/protocol/host.ts";
import type { Timing } from "../core/run/events.ts";
import type { Failure } from "../core/run/failure.ts";
import { selectsAny } from "../core/run/plan.ts";
import { formatDuration, LONGEST_TIMER_MS } from "../core/text/duration.ts";
import { textIn } from "../core/tool-result.ts";
import { AwakeTimer, awakeNow } from "../system/clock.ts";
import { findModel, nameOf } from "./models.ts";
import { ResponseWatcher } from "./response-watcher.ts";
import { usageOf } from "./session/translate.ts";
import { PrefixTracker, withCacheKey } from "./shared-prefix.ts";

type Stream = ModelRuntime["streamSimple"];
type Context = Parameters<Stream>[1];
type Options = NonNullable<Parameters<Stream>[2]>;

const DRAFT_INTERVAL_MS = 250;
const DRAFT_CHARS = 4000;
const EVENTS_PER_YIELD = 100;

interface Call {
  ask: number;
  model: Model<Api>;
  context: Context;
  options: Options;
  output: AssistantMessageEventStream;
  hasStarted: boolean;
}

/**
 * Sits between one session and its providers. Each request waits for the service's permission, and the service decides
 * whether a failure is retried and on which model. The session sees one reply per request, however many tries it took,
 * so no tool runs twice.
 */
export class RequestGate {
  /** The runtime to give the session. It sends model requests through this gate. */
  readonly runtime: ModelRuntime;
  session: AgentSession | undefined;
  /** A provider's error can quote the key that it was sent. */
  mask = (text: string): string => text;
  /** The cost of all requests, including failed ones and summaries. */
  cost = 0;
  /** The timing of the last answered request. */
  timing: Timing | undefined;
  readonly #hostRuntime: ModelRuntime;
  readonly #spec: AttemptSpec;
  readonly #report: (update: RequestUpdate) => void;
  readonly #waiting = new Map<number, (order: RequestOrder | undefined) => void>();
  readonly #prefix = new PrefixTracker();
  #choice: number;
  #lastAsk = 0;

  constructor(hostRuntime: ModelRuntime, spec: AttemptSpec, report: (update: RequestUpdate) => void) {
    this.#hostRuntime = hostRuntime;
    this.#spec = spec;
    this.#report = report;
    this.#choice = spec.choice;
    const stream: Stream = (model, context, options) => this.#stream(model, context, options ?? {});
    this.runtime = new Proxy(hostRuntime, {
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
    const isVirtual = selected !== undefined && !this.#hostRuntime.getPhysicalModel(selected.provider, selected.id);
    // An extension's request to another model bypasses the scheduler.
    if (!isSelected && !isVirtual) return this.#hostRuntime.streamSimple(model, context, options);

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
    const prefix = call.ask === 1 && !summary ? this.#prefix.first(model, context.messages) : undefined;
    this.#report({ type: "request", ask: call.ask, summary, routed, prefix });
    void this.#sendWithRetries(call).then((message) => {
      const { stopReason: reason } = message;
      const failed = reason === "error" || reason === "aborted";
      call.output.push(
        failed ? { type: "error", reason, error: message } : { type: "done", reason: reason as "stop", message },
      );
    });
    return call.output;
  }

  async #sendWithRetries(call: Call): Promise<AssistantMessage> {
    const { ask, options } = call;
    let lastFailed: AssistantMessage | undefined;
    for (;;) {
      const order = await this.#nextOrder(ask, options.signal);
      if (!order) this.#report({ type: "settled", ask, result: "dropped", usage: usageOf(undefined) });
      if (order?.type !== "send")
        return failedReply(lastFailed ?? call.model, order ? "error" : "aborted", order?.error);

      const { message, failure } = await this.#sendOnce(call, order);
      const usage = usageOf(message.usage);
      this.cost += usage.cost;
      const aborted = failure !== undefined && options.signal?.aborted === true;
      this.#report({
        type: "settled",
        ask,
        result: aborted ? "dropped" : (failure ?? "served"),
        usage,
        address: call.model.baseUrl,
      });
      if (!failure) return message;
      if (aborted) return failedReply(message, "aborted");
      lastFailed = message;
    }
  }

  /** Undefined when the worker is stopped first. */
  async #nextOrder(ask: number, signal: AbortSignal | undefined): Promise<RequestOrder | undefined> {
    if (signal?.aborted) return undefined;
    const { promise, resolve } = Promise.withResolvers<RequestOrder | undefined>();
    const onAbort = (): void => resolve(undefined);
    signal?.addEventListener("abort", onAbort);
    this.#waiting.set(ask, resolve);
    const order = await promise;
    this.#waiting.delete(ask);
    signal?.removeEventListener("abort", onAbort);
    return order;
  }

  async #sendOnce(
    call: Call,
    order: RequestOrder & { type: "send" },
  ): Promise<{ message: AssistantMessage; failure?: Failure }> {
    const watcher = new ResponseWatcher();
    const stop = new AbortController();
    const silence = Promise.withResolvers<never>();
    const watchdog = new AwakeTimer(order.silenceMs || Infinity, () => {
      silence.reject(new Error(`No token came for ${formatDuration(order.silenceMs)}.`));
      stop.abort();
    });

    const onResponse: Options["onResponse"] = (response, model) => {
      watcher.onResponse(response.status, response.headers);
      return call.options.onResponse?.(response, model);
    };
    let events = 0;
    // Pi parses all that has arrived without a break, so a flood of tokens would stall the host's other workers.
    const onProviderStreamEvent: Options["onProviderStreamEvent"] = async (data, model) => {
      watcher.onStreamEvent(model.api, data);
      await call.options.onProviderStreamEvent?.(data, model);
      events++;
      if (events % EVENTS_PER_YIELD === 0) await nextTurn();
    };
    const exchange = async (): Promise<AssistantMessage> => {
      await this.#switchModel(order.choice, call);
      const cacheKey = this.#prefix.sharesKey(call.model, call.context.messages) ? order.cacheKey : undefined;
      const signal = call.options.signal ? AbortSignal.any([call.options.signal, stop.signal]) : stop.signal;
      const stream = this.#hostRuntime.streamSimple(call.model, call.context, {
        ...call.options,
        signal,
        onResponse,
        onPayload: withCacheKey(call.options.onPayload, cacheKey),
        onProviderStreamEvent,
        fetch: call.options.fetch ?? watcher.fetchFor(call.model.api),
        // The watchdog replaces Pi's timeout, which would cut a model that thinks in silence for longer.
        timeoutMs: LONGEST_TIMER_MS,
        maxRetries: 0,
      });
      return await this.#readStream(call, stream, watchdog, watcher);
    };
    const message = await Promise.race([silence.promise, exchange()]).catch((error) =>
      failedReply(call.model, "error", messageOf(error)),
    );
    watchdog.clear();

    if (message.stopReason !== "error" && message.stopReason !== "aborted") return { message };
    return { message, failure: { ...watcher.failureOf(message, this.mask), silent: stop.signal.aborted } };
  }

  /** Only real tokens reset the silence watchdog, because keep-alives do not become events. */
  async #readStream(
    call: Call,
    stream: AssistantMessageEventStream,
    watchdog: AwakeTimer,
    watcher: ResponseWatcher,
  ): Promise<AssistantMessage> {
    // Forward stream events only if extensions are loaded. Nothing else reads them, and they cost time per token.
    const isWatched = selectsAny(this.#spec.plan.extensions);
    let draftTimer: NodeJS.Timeout | undefined;
    const sentAt = awakeNow();
    let firstTokenAt: number | undefined;
    for await (const event of stream) {
      if (event.type === "done" || event.type === "error") break;
      if (isWatched && (event.type !== "start" || !call.hasStarted)) call.output.push(event);
      call.hasStarted = true;
      if (event.type === "start") continue;
      watchdog.restart();
      if (!firstTokenAt) this.#report({ type: "heard", ask: call.ask, draft: "", allowances: watcher.allowances });
      firstTokenAt ??= awakeNow();
      // Pi keeps appending to this object, so the timer sees the latest text.
      const { partial } = event;
      draftTimer ??= setTimeout(() => {
        draftTimer = undefined;
        this.#report({ type: "heard", ask: call.ask, draft: textIn(partial.content).slice(-DRAFT_CHARS) });
      }, DRAFT_INTERVAL_MS);
    }
    clearTimeout(draftTimer);
    this.timing = firstTokenAt ? { firstTokenMs: firstTokenAt - sentAt, totalMs: awakeNow() - sentAt } : undefined;
    return await stream.result();
  }

  async #switchModel(choice: number, call: Call): Promise<void> {
    const wanted = this.#spec.plan.chain[choice];
    if (!wanted || !this.session || (choice === this.#choice && choice === this.#spec.choice)) return;
    const model = findModel(this.#hostRuntime, wanted.model);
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

/** A reply for a failed request. It keeps any partial content, but not the usage, which was reported already. */
function failedReply(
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
