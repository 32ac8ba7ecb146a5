import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { DEPUTY, type Lab, type Measurement, openLab, PI } from "./lab.ts";

const WORKERS = 64;
const REPEATS = 5;
const TASK = "Read note.txt twice.";

/** The middle time, the highest memory and the fewest finished. */
async function repeat(times: number, measure: () => Promise<Measurement>): Promise<Measurement> {
  const all: Measurement[] = [];
  while (all.length < times) all.push(await measure());
  return {
    ms: all.map(({ ms }) => ms).sort((a, b) => a - b)[Math.floor(times / 2)] ?? Number.NaN,
    megabytes: Math.max(...all.map(({ megabytes }) => megabytes)),
    finished: Math.min(...all.map(({ finished }) => finished)),
  };
}

function row(work: string, workers: number, { ms, megabytes, finished }: Measurement): void {
  console.log(
    `| ${work} | ${finished} of ${workers} | ${Math.round(ms)} ms | ${workers > 1 ? `${Math.round(megabytes)} MB` : ""} |`,
  );
}

function verdict(target: string, ratio: number, needed: number): void {
  console.log(`${ratio >= needed ? "met   " : "MISSED"} ${target}: ${ratio.toFixed(1)}, needs ${needed}`);
  if (!(ratio >= needed)) process.exitCode = 1;
}

async function race(lab: Lab): Promise<void> {
  const pi = (): Promise<string> => lab.execute(PI, ["-p", TASK]);
  const shell = (): Promise<string> => lab.execute(DEPUTY, ["run", TASK]);
  const fanOut = (): Promise<Measurement> =>
    lab.measure((sample) =>
      lab.execute(process.execPath, [join(import.meta.dirname, "fan-out.ts"), String(WORKERS)], sample),
    );
  const cold = (measure: () => Promise<Measurement>) => async (): Promise<Measurement> => {
    await lab.stopService();
    return await measure();
  };
  // Fills the caches on disk, for both sides.
  await pi();
  await shell();

  console.log("| Work | Finished | Time | Peak memory |\n|---|---|---|---|");
  const manyCold = await repeat(REPEATS, cold(fanOut));
  const many = await repeat(REPEATS, fanOut);
  const one = await repeat(REPEATS * 2 + 1, () => lab.measure(shell));
  const oneCold = await repeat(
    REPEATS,
    cold(() => lab.measure(shell)),
  );
  await lab.stopService();
  const onePi = await repeat(REPEATS, () => lab.measure(pi));
  const manyPi = await lab.measure(async () => (await Promise.all(Array.from({ length: WORKERS }, pi))).join(""));

  row(`${WORKERS} workers, one \`pi -p\` each`, WORKERS, manyPi);
  row(`${WORKERS} workers, Deputy`, WORKERS, many);
  row(`${WORKERS} workers, Deputy with no service running`, WORKERS, manyCold);
  row("One worker, `pi -p`", 1, onePi);
  row("One worker, `deputy run`", 1, one);
  row("One worker, `deputy run` with no service running", 1, oneCold);
  console.log();
  verdict("workers finished", Math.min(many.finished, manyCold.finished), WORKERS);
  verdict("times as fast as `pi -p` each", manyPi.ms / many.ms, 20);
  verdict("times less memory than `pi -p` each", manyPi.megabytes / many.megabytes, 10);
}

console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}, scripted model\n`);
const lab = await openLab();
await race(lab).finally(lab.close);
