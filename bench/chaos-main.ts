import { parseArgs } from "node:util";
import { chaos } from "./chaos.ts";

const { values } = parseArgs({
  options: {
    runs: { type: "string", default: "1000" },
    kills: { type: "string", default: "16" },
    seed: { type: "string", default: String(Date.now() % 1_000_000) },
  },
});
const options = { runs: Number(values.runs), kills: Number(values.kills), seed: Number(values.seed) };
console.log(`${options.runs} runs, seed ${options.seed}`);
const start = performance.now();
const { faults, recoveries, violations } = await chaos(options);
const counts = Object.entries(faults).map(([fault, count]) => `${fault}: ${count}`);
const seconds = Math.round((performance.now() - start) / 1000);
console.log(`${counts.join(", ")}\n${recoveries} recoveries, ${violations.length} violations, ${seconds} s`);
for (const violation of violations) console.log(violation);
process.exitCode = violations.length > 0 ? 1 : 0;
