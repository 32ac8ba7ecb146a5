import { appendFileSync } from "node:fs";
import { messageOf } from "../../core/errors.ts";
import { toJsonLine } from "../../core/json-lines.ts";
import type { RunEvent } from "../../core/run/events.ts";
import { INTERRUPTIONS, type Run } from "../../core/run/run.ts";
import { newPauseOf } from "../../core/text/describe-run.ts";
import { clip } from "../../core/text/text.ts";

const preview = (text: string): string => clip(text, 500);
/** Every run waits for a moment on its way to a host and to the model. */
const NOTABLE_WAIT_MS = 1000;
const PI_STOP_REASONS = { answer: "stop", tools: "toolUse", "written-call": "stop" } as Record<string, string>;

/** Writes a run's events as the lines of `feed.jsonl`, and keeps the counts for the summary. */
export class Feed {
  seq = 0;
  readonly counts = {
    turns: 0,
    // Without a prototype, because a model can call a tool named "constructor".
    toolHistogram: Object.create(null) as Record<string, number>,
    toolErrors: 0,
    dialogs: 0,
    lastAssistantText: "",
    retries: 0,
    rateLimitErrors: 0,
    feedProblem: undefined as string | undefined,
  };
  /** The failed requests since the last successful reply. */
  failedRequests = 0;
  readonly #path: string;
  readonly #startedAt: number;
  #isInTurn = false;
  #openTools = 0;
  readonly #pausesTold: string[] = [];
  #wait: { reason: string | undefined; since: number } = { reason: undefined, since: 0 };

  constructor(path: string, startedAt: number) {
    this.#path = path;
    this.#startedAt = startedAt;
  }

  /** A feed that cannot be written does not stop the run. */
  write(kind: string, fields: object, at = Date.now()): void {
    try {
      appendFileSync(this.#path, toJsonLine({ t: Math.max(0, at - this.#startedAt), kind, ...fields }));
    } catch (error) {
      this.counts.feedProblem ??= messageOf(error);
    }
  }

  /** Says once what a run waits for. A retry has a line of its own. */
  noteWaiting(run: Run): void {
    const pause = newPauseOf(run, this.#pausesTold);
    if (pause) {
      this.#pausesTold.push(pause);
      this.write("problem", { text: `The run is ${pause}.` });
    }
    const isHeld = run.state === "running" && run.isWaiting && this.failedRequests === 0;
    const reason = run.state === "queued" ? `waiting for ${run.waitingFor}` : isHeld ? run.activity : undefined;
    if (reason !== this.#wait.reason) this.#wait = { reason, since: Date.now() };
    if (!reason || Date.now() - this.#wait.since < NOTABLE_WAIT_MS) return;
    this.write("waiting", { text: `The run is ${reason}.` });
    this.#wait.since = Infinity;
  }

  add(event: RunEvent): void {
    const { counts } = this;
    const write = (kind: string, fields: object = {}): void => this.write(kind, fields, event.at);
    const beginTurn = (): void => {
      if (!this.#isInTurn) write("turn_start", { n: counts.turns + 1 });
      this.#isInTurn = true;
    };
    this.seq = event.seq;
    switch (event.type) {
      case "delivered":
        beginTurn();
        break;
      case "reply": {
        const { stop, text, calls = [], usage, error } = event;
        beginTurn();
        write("assistant", {
          stop: PI_STOP_REASONS[stop] ?? stop,
          text: preview(text),
          toolCalls: calls,
          usage,
          error,
        });
        this.#isInTurn = false;
        this.#openTools = calls.length;
        this.failedRequests = stop === "error" ? this.failedRequests + 1 : 0;
        if (stop !== "error" && stop !== "aborted") counts.turns++;
        if (text.trim() !== "") counts.lastAssistantText = text;
        break;
      }
      case "tool_start":
        counts.toolHistogram[event.tool] = (counts.toolHistogram[event.tool] ?? 0) + 1;
        write("tool_start", { tool: event.tool, args: preview(JSON.stringify(event.args)) });
        break;
      case "tool_end":
        if (event.isError) counts.toolErrors++;
        write("tool_end", { tool: event.tool, isError: event.isError, result: preview(event.output) });
        this.#openTools--;
        if (this.#openTools === 0) beginTurn();
        break;
      case "dialog":
        counts.dialogs++;
        write("dialog", { method: event.method, title: event.title });
        break;
      case "retry":
        counts.retries++;
        this.failedRequests++;
        if (event.cause === "capacity") counts.rateLimitErrors++;
        write("retry", { attempt: this.failedRequests, delayMs: event.delayMs, error: preview(event.error) });
        break;
      case "compaction":
        write("compaction_start");
        write("compaction_end", { error: event.error });
        break;
      case "warning":
        write("problem", { text: event.text });
        break;
      case "ended":
        if (!INTERRUPTIONS.some((reason) => reason === event.endReason)) write("settled", { n: counts.turns });
        else write("problem", { text: event.error });
        this.#isInTurn = false;
        break;
    }
  }
}
