import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CACHING_KINDS, cachingProvider } from "./caching-providers.ts";
import { CONTENDERS } from "./contenders.ts";
import { type Fixture, threeTurns } from "./fixture.ts";
import { raceInPi } from "./parent.ts";
import { target } from "./targets.ts";

const WORKERS = 64;
/** By the size of the project's AGENTS.md. */
const PROJECT_BYTES = [0, 8000];

/** The workers' bill for a burst on a cold cache, in units of 1,000 uncached input tokens. */
export async function compareBills(): Promise<void> {
  console.log(`\n| Caching as | AGENTS.md | ${CONTENDERS.map(({ name }) => name).join(" | ")} |`);
  for (const kind of CACHING_KINDS)
    for (const bytes of PROJECT_BYTES) {
      const bills: number[] = [];
      for (const contender of CONTENDERS) {
        const provider = cachingProvider(kind, threeTurns);
        const prepare = (fixture: Fixture, cap: number): void => {
          const path = join(fixture.agentDir, "models.json");
          const models = JSON.parse(readFileSync(path, "utf8"));
          Object.assign(models.providers.fixture.models[0], provider.model(models.providers.fixture.baseUrl));
          writeFileSync(path, JSON.stringify(models));
          if (bytes > 0)
            writeFileSync(join(fixture.project, "AGENTS.md"), "".padEnd(bytes, "A rule of the project.\n"));
          contender.prepare?.(fixture, cap);
        };
        const race = { workers: WORKERS, rounds: 1, warmUp: 0, script: provider.script };
        const [result] = await raceInPi([{ ...contender, prepare }], race);
        if (result?.finished !== WORKERS) throw new Error(`${contender.name} finished ${result?.finished} workers.`);
        bills.push(provider.bill() / 1000);
      }
      const [ours = Number.NaN, ...peers] = bills;
      console.log(`| ${kind} | ${bytes} bytes | ${bills.map((bill) => bill.toFixed(1)).join(" | ")} |`);
      target(
        `The bill as ${kind}, with ${bytes} bytes, over the cheapest peer's`,
        ours / Math.min(...peers),
        "at most",
        0.5,
      );
    }
}
