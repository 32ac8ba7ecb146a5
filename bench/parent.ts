import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import type { Script } from "../src/demo/scripted-model.ts";
import type { Contender, Work } from "./contenders.ts";
import { ANSWER, createFixture, type Fixture, type Measurement, median, PI, summarize } from "./fixture.ts";

/** Only the caps on the number of runs are lifted. */
const LIFTED = { maxConcurrent: 1000, composition: { maxDelegationsPerTurn: 1000, maxParallel: 1000 } };

export interface Race {
  workers: number;
  /** The measured rounds. They follow one unmeasured round with `warmUp` workers, unless that is 0. */
  rounds: number;
  script: Script;
  warmUp?: number;
  cap?: number;
  worktree?: boolean;
  /** The task of a round's worker. */
  task?(index: number): string;
  /** Fills the project, before Pi starts. */
  prepare?(fixture: Fixture): unknown;
  /** Counts the work that a round has left in the project, and readies that for the next round. */
  afterRound?(fixture: Fixture): Promise<number>;
}

const startPi = ({ project, env }: Fixture): ChildProcessWithoutNullStreams =>
  spawn(PI, ["--mode", "rpc", "--no-session"], { cwd: project, env });

/** The contenders alternate round by round, so that a slow period of the machine affects all alike. */
export async function raceInPi(contenders: Contender[], race: Race): Promise<Measurement[]> {
  const racers: Racer[] = [];
  try {
    for (const contender of contenders) racers.push(await startRacer(contender, race));
    const results = racers.map((): Measurement[] => []);
    for (let round = 0; round < race.rounds; round++)
      for (const [index, racer] of racers.entries()) results[index]?.push(await racer.round());
    return results.map(summarize);
  } finally {
    for (const racer of racers) await racer.close();
  }
}

interface Racer {
  /** Times from the parent's tool call to its request that has the results. */
  round(): Promise<Measurement>;
  close(): Promise<void>;
}

/** One long-lived Pi, warmed up. */
async function startRacer(contender: Contender, race: Race): Promise<Racer> {
  const { workers, script, warmUp = workers, cap = workers, worktree } = race;
  const { task = (index) => `Read note.txt twice (${index}).` } = race;
  const workFor = (length: number): Work => ({ tasks: Array.from({ length }, (_, n) => task(n)), cap, worktree });
  let [calledAt, ms, finished] = [0, Number.NaN, 0];
  let work = workFor(warmUp);
  const model: Script = async (request) => {
    if (request.said[0] !== "Start.") {
      const reply = await script(request);
      if (reply === ANSWER) finished++;
      return reply;
    }
    if (request.turn === 0) {
      calledAt = performance.now();
      return { calls: contender.callsFor(work, fixture) };
    }
    if (request.turn === 1 && contender.nextCalls) return { calls: contender.nextCalls(work, request.toolResults) };
    if (request.turn === (contender.reportsLater || contender.nextCalls ? 2 : 1)) ms = performance.now() - calledAt;
    return "Finished.";
  };
  const fixture: Fixture = await createFixture(model, LIFTED, [contender.folder]);
  await race.prepare?.(fixture);
  contender.prepare?.(fixture, cap);
  const pi = startPi(fixture);
  const errors = text(pi.stderr);
  const closed = once(pi, "close");
  const lines = createInterface({ input: pi.stdout })[Symbol.asyncIterator]();
  const hear = async (until: string): Promise<void> => {
    for (let line = await lines.next(); !line.value?.includes(until); line = await lines.next())
      if (line.done) throw new Error(`Pi exited with ${contender.name}: ${await errors}`);
  };
  const send = (command: object, until: string): Promise<void> => {
    pi.stdin.write(`${JSON.stringify(command)}\n`);
    return hear(until);
  };
  const round = async (): Promise<Measurement> => {
    [ms, finished] = [Number.NaN, 0];
    const { megabytes } = await fixture.measure(async () => {
      await send({ type: "prompt", message: "Start." }, '"type":"agent_settled"');
      if (contender.reportsLater && Number.isNaN(ms)) await hear('"type":"agent_settled"');
      return "";
    });
    await send({ type: "new_session" }, '"command":"new_session"');
    return { ms, megabytes, finished: Math.min(finished, (await race.afterRound?.(fixture)) ?? finished) };
  };
  if (warmUp > 0) await round();
  work = workFor(workers);
  return {
    round,
    async close() {
      pi.stdin.end();
      await closed;
      await fixture.close();
    },
  };
}

/** Up to Pi's first reply over RPC, with the package and without it in turn. */
export async function addedToStart({ folder }: Contender): Promise<number> {
  const fixture = await createFixture();
  const file = join(fixture.agentDir, "settings.json");
  const settings = JSON.parse(readFileSync(file, "utf8"));
  const times: [number[], number[]] = [[], []];
  for (let round = 0; round < 42; round++) {
    writeFileSync(file, JSON.stringify({ ...settings, packages: round % 2 ? [] : [folder] }));
    const start = performance.now();
    const pi = startPi(fixture);
    pi.stdin.write('{"type":"get_state"}\n');
    await once(pi.stdout, "data");
    times[round % 2]?.push(performance.now() - start);
    pi.stdin.end();
    await once(pi, "close");
  }
  await fixture.close();
  return median(times[0]) - median(times[1]);
}
