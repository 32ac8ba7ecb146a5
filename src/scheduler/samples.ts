import type { PoolSample } from "../core/protocol/fleet.ts";
import type { ModelHealth } from "./model-health.ts";

const SAMPLES_KEPT = 3600;

/** Each model's use over time. Nothing is written while nothing changes. */
export class Samples {
  readonly byModel = new Map<string, PoolSample[]>();

  take(models: Map<string, ModelHealth>, now: number): void {
    const at = now - (now % 1000);
    for (const [model, { slots, refusals }] of models) {
      const samples = this.byModel.get(model) ?? [];
      const last = samples.at(-1);
      const { inFlight: requests, limit: learnedLimit } = slots;
      if (last?.requests === requests && last.learnedLimit === learnedLimit && last.refusals === refusals) continue;
      const before = last?.at === at ? samples.pop()?.peak : last?.requests;
      samples.push({ at, peak: Math.max(before ?? 0, requests), requests, learnedLimit, refusals });
      if (samples.length > SAMPLES_KEPT) samples.shift();
      this.byModel.set(model, samples);
    }
  }
}
