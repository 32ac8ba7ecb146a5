// Give the names of some parts to run only those.
import { writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import pMap from "p-map";
import { compareBills } from "./bill.ts";
import { chartOf } from "./chart.ts";
import { CONTENDERS, type Contender, DEPUTY_IN_PI, installPeers, TINTINWEB } from "./contenders.ts";
import { createFixture, DEPUTY, type Measurement, PI, ROOT, repeat, summarize, threeTurns } from "./fixture.ts";
import { FLOW_CONTENDERS, timeSteps } from "./flows.ts";
import { limitedProvider, SLOTS } from "./limited-provider.ts";
import { addedToStart, type Race, raceInPi } from "./parent.ts";
import { printTargets, target } from "./targets.ts";
import { LANDERS, VERIFIED_CHANGES, WRITERS } from "./writers.ts";

const TASK = "Read note.txt twice.";
const chart: Record<string, Record<string, number>> = {};

function row(work: string, who: string, workers: number, result: Measurement): Measurement {
  const memory = workers > 1 ? `${Math.round(result.megabytes)} MB` : "";
  console.log(`| ${work} | ${who} | ${result.finished} of ${workers} | ${Math.round(result.ms)} ms | ${memory} |`);
  if (/^(64 workers|48 .* allowed|8 writers in worktrees)$/.test(work))
    chart[work] = { ...chart[work], [who]: result.ms };
  if (who === "Deputy" && result.finished < workers) target(`${work}: finished`, result.finished, "at least", workers);
  return result;
}

const raceAlone = async (contender: Contender, race: Race): Promise<Measurement> =>
  (await raceInPi([contender], race))[0] as Measurement;

async function raceAll(
  work: string,
  race: Race,
  contenders = CONTENDERS,
): Promise<{ ours: Measurement; best: Measurement }> {
  const { workers } = race;
  const results = await raceInPi(contenders, race);
  for (const [place, result] of results.entries()) row(work, contenders[place]?.name ?? "", workers, result);
  const [ours, ...peers] = results as [Measurement, ...Measurement[]];
  const [best] = peers.filter(({ finished }) => finished === workers).sort((a, b) => a.ms - b.ms);
  if (!best) throw new Error(`${work}: no peer finished, so there is nothing to compare with.`);
  return { ours, best };
}

const PARTS: Record<string, () => Promise<void>> = {
  async many() {
    const { ours, best } = await raceAll("64 workers", { workers: 64, rounds: 9, script: threeTurns });
    const fixture = await createFixture();
    const pi = (): Promise<string> => fixture.execute(PI, ["-p", TASK]).catch(() => "");
    const each = await fixture.measure(async () => (await Promise.all(Array.from({ length: 64 }, pi))).join(""));
    await fixture.close();
    row("64 workers", "pi -p each", 64, each);
    target("64 workers: speed over the fastest peer's", best.ms / ours.ms, "at least", 2.5);
    target("64 workers: memory over that peer's", ours.megabytes / best.megabytes, "at most", 1);
    target("64 workers: speed over `pi -p`'s", each.ms / ours.ms, "at least", 30);
    target("64 workers: memory over `pi -p`'s", ours.megabytes / each.megabytes, "at most", 0.1);
  },

  async provider() {
    const work = `48 workers, ${SLOTS} requests allowed`;
    const [ours, first, theirs] = [limitedProvider(), limitedProvider(), limitedProvider()];
    const race = { workers: 48, rounds: 1, warmUp: 1 };
    const { ms } = row(work, "Deputy", 48, await raceAlone(DEPUTY_IN_PI, { ...race, script: ours.script }));
    const cold = await raceAlone(DEPUTY_IN_PI, { ...race, warmUp: 0, script: first.script });
    row(`${work}, as a new Pi's first call`, "Deputy", 48, cold);
    const capped = await raceAlone(TINTINWEB, { ...race, script: theirs.script, cap: SLOTS });
    const peer = row(work, "tintinweb, capped", 48, capped);
    target("Share of the provider's capacity used", ours.use(48, ms), "at least", 0.95);
    target("That share in a new Pi's first call", first.use(48, cold.ms), "at least", 0.9);
    target("There, speed over the capped peer's", peer.ms / ms, "at least", 2);
    target("Refusals", ours.refusals(), "at most", 67);
  },

  async worktrees() {
    const work = "8 writers in worktrees";
    const first = await raceAll(`${work}, the first time`, { ...WRITERS, rounds: 1, warmUp: 0 });
    const warm = await raceAll(work, WRITERS);
    target(`${work}: speed over the fastest peer's`, warm.best.ms / warm.ours.ms, "at least", 5);
    target("The same, the first time", first.best.ms / first.ours.ms, "at least", 1);
  },

  async verified() {
    const work = "8 verified changes, landed";
    const { ours, best } = await raceAll(work, VERIFIED_CHANGES, LANDERS);
    target(`${work}: speed over the peer's`, best.ms / ours.ms, "at least", 4);
  },

  async one() {
    const { ours, best } = await raceAll("One worker from Pi", { workers: 1, rounds: 61, script: threeTurns });
    target("One worker from Pi: time over the fastest peer's", ours.ms / best.ms, "at most", 1);
    target("Milliseconds added to Pi's start", await addedToStart(DEPUTY_IN_PI), "at most", 30);
  },

  async shell() {
    const sizes: number[] = [];
    const fixture = await createFixture((request) => {
      if (request.turn === 0) sizes.push(JSON.stringify(request.body).length);
      return threeTurns(request);
    });
    const run = (): Promise<Measurement> => fixture.measure(() => fixture.execute(DEPUTY, ["run", TASK]));
    await run();
    const work = "One worker from the shell";
    const warm = row(work, "Deputy", 1, await repeat(21, run));
    const [colds, pis]: [Measurement[], Measurement[]] = [[], []];
    while (pis.length < 11) {
      await fixture.stopService();
      colds.push(await run());
      pis.push(await fixture.measure(() => fixture.execute(PI, ["-p", TASK])));
    }
    const cold = row(`${work}, no service running`, "Deputy", 1, summarize(colds));
    const pi = row(work, "pi -p", 1, summarize(pis));
    await fixture.close();
    target("From the shell: speed over `pi -p`'s", pi.ms / warm.ms, "at least", 4);
    target("With no service running: time over `pi -p`'s", cold.ms / pi.ms, "at most", 1.5);
    const addedBytes = (sizes[0] ?? Number.NaN) - (sizes.at(-1) ?? 0);
    target("Bytes of a first request beyond bare Pi's", addedBytes, "at most", 1024);
  },

  async thousand() {
    const race = async (workers: number, rounds: number): Promise<Measurement> => {
      const result = await raceAlone(DEPUTY_IN_PI, { workers, rounds, script: threeTurns });
      return row(`${workers} workers at once`, "Deputy", workers, result);
    };
    const [few, many] = [await race(100, 3), await race(1000, 1)];
    target("1,000 workers: megabytes", many.megabytes, "at most", 1024);
    target("1,000 workers: time for each over that at 100", many.ms / few.ms / 10, "at most", 1.2);
  },

  async flows() {
    const work = "A flow of 32 items in two stages";
    const results = await raceInPi(FLOW_CONTENDERS, { workers: 32, rounds: 9, script: threeTurns });
    for (const [place, result] of results.entries()) row(work, FLOW_CONTENDERS[place]?.name ?? "", 64, result);
    const [ours, ...peers] = results as [Measurement, ...Measurement[]];
    const best = Math.min(...peers.filter(({ finished }) => finished === 64).map(({ ms }) => ms));
    if (best === Infinity) throw new Error(`${work}: no peer finished, so there is nothing to compare with.`);
    target("A two-stage flow: speed over the fastest peer's", best / ours.ms, "at least", 2);

    const [few, many] = (await timeSteps([100, 10_000])) as [Measurement, Measurement];
    row("A flow of 100 steps", "Deputy", 100, few);
    row("A flow of 10,000 steps", "Deputy", 10_000, many);
    target("A flow of 10,000 steps: time for each over that at 100", many.ms / few.ms / 100, "at most", 1);
  },

  bill: compareBills,

  async stored() {
    const fixture = await createFixture(() => "ok");
    const { deputy } = fixture;
    const statusAfter = async (more: number): Promise<number> => {
      await pMap(Array.from({ length: more }), () => deputy.run({ task: TASK, tools: [] }), { concurrency: 64 });
      return (await repeat(21, () => fixture.measure(() => fixture.execute(DEPUTY, ["status"])))).ms;
    };
    const [few, many] = [await statusAfter(100), await statusAfter(9900)];
    await fixture.close();
    target("`deputy status`: time with 10,000 runs over that with 100", many / few, "at most", 1.2);
  },
};

const asked = process.argv.slice(2);
installPeers();
console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}, scripted model\n`);
console.log("| Work | Who | Finished | Time | Peak memory |\n| --- | --- | --- | --- | --- |");
for (const [name, part] of Object.entries(PARTS)) if (asked.length === 0 || asked.includes(name)) await part();
printTargets();
if (asked.length === 0) writeFileSync(join(ROOT, "docs", "performance.svg"), chartOf(chart));
