import type { RunEvent } from "../core/run/events.ts";
import { ASK_TOOL } from "../core/run/report.ts";

export type Phase = "queued" | "slot" | "model" | "tool" | "asking";

/** How a run spent its time. The last span of a live run has no end. */
export interface RunTimeline {
  spans: { phase: Phase; from: number; to?: number }[];
  marks: { kind: "retry" | "fallback"; at: number; title: string }[];
}

/** Builds a run's timeline event by event, so that only new events need to be read. */
export class TimelineBuilder {
  readonly timeline: RunTimeline = { spans: [], marks: [] };
  seq = 0;
  #lastAt = 0;
  readonly #openTools = new Set<string>();

  add(event: RunEvent): void {
    if (event.seq <= this.seq) return;
    this.seq = event.seq;
    const [{ at }, lastAt] = [event, this.#lastAt];
    this.#lastAt = at;
    switch (event.type) {
      case "queued":
        this.#enter("queued", at);
        break;
      case "started":
      case "verified":
        this.#enter("model", at);
        break;
      case "tool_start":
        this.#openTools.add(event.call);
        this.#enter(event.tool === ASK_TOOL ? "asking" : "tool", at);
        break;
      case "tool_end":
        this.#openTools.delete(event.call);
        this.#enter(this.#openTools.size > 0 ? "tool" : "model", at);
        break;
      case "verifying":
        this.#enter("tool", at);
        break;
      case "waited":
        this.#markWait(at - event.ms, at);
        break;
      case "retry":
        this.timeline.marks.push({ kind: "retry", at, title: `Retry (${event.cause})` });
        break;
      case "left":
        if (event.to) this.timeline.marks.push({ kind: "fallback", at, title: `On to ${event.to} (${event.cause})` });
        break;
      case "clock": {
        // The machine slept.
        const last = this.timeline.spans.at(-1);
        const phase = last?.to === undefined ? last?.phase : undefined;
        this.#enter(undefined, at - event.ms);
        this.#enter(phase, at);
        break;
      }
      case "ended":
        this.#openTools.clear();
        // Nobody knows when a service or a node died, so its attempt counts up to its last event.
        this.#enter(undefined, event.endReason === "service-stopped" || event.endReason === "node-lost" ? lastAt : at);
        break;
    }
  }

  #enter(phase: Phase | undefined, time: number): void {
    const { spans } = this.timeline;
    const last = spans.at(-1);
    const at = Math.max(time, last?.to ?? last?.from ?? 0);
    if (last && last.to === undefined) {
      if (last.phase === phase) return;
      last.to = at;
    }
    if (phase) spans.push({ phase, from: at });
  }

  /** Relabels the end of the current model span as a wait. A wait is reported only once it is over. */
  #markWait(from: number, to: number): void {
    const last = this.timeline.spans.at(-1);
    if (last?.phase !== "model" || last.to !== undefined) return;
    this.#enter("slot", from);
    this.#enter("model", to);
  }
}
