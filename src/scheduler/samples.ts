import type { PoolSample } from "../core/protocol/fleet.ts";
import type { ModelHealth } from "./model-health.ts";

const KEPT_MS = 3_600_000;

/** Each model's use over time. Nothing is written while nothing changes. */
export class Samples {
  readonly byModel = new Map<string, PoolSample[]>();

  /** The models whose samples have changed. Whoever stores them takes them out. */
  readonly unsaved = new Set<string>();

  /** Takes up an earlier service's samples. Nothing was in flight after its last. */
  restore(model: string, samples: PoolSample[]): void {
    const last = samples.at(-1);
    const idle = last?.requests ? [{ ...last, at: last.at + 1000, peak: 0, requests: 0 }] : [];
    this.byModel.set(model, [...samples, ...idle]);
  }

  take(models: Map<string, ModelHealth>, now: number): void {
    const at = now - (now % 1000);
    for (const [model, { slots, refusals }] of models) {
      const samples = this.byModel.get(model) ?? [];
      const last = samples.at(-1);
      const { inFlight: requests, limit: learnedLimit } = slots;
      if (last?.requests === requests && last.learnedLimit === learnedLimit && last.refusals === refusals) continue;
      const before = last?.at === at ? samples.pop()?.peak : last?.requests;
      samples.push({ at, peak: Math.max(before ?? 0, requests), requests, learnedLimit, refusals });
      while ((samples[1]?.at ?? at) < at - KEPT_MS) samples.shift();
      this.unsaved.add(model);
      this.byModel.set(model, samples);
    }
  }
}
