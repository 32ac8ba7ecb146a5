import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Script } from "../src/demo/scripted-model.ts";
import type { Contender } from "./contenders.ts";
import { ANSWER, type Lab, type Measurement, median, openLab, PI, summed } from "./lab.ts";

/** Only the caps on the number of runs are lifted. */
const LIFTED = { maxConcurrent: 1000, composition: { maxDelegationsPerTurn: 1000, maxParallel: 1000 } };

export interface Race {
  workers: number;
  /** They follow one that is not counted, with `warmUp` workers. */
  rounds: number;
  script: Script;
  warmUp?: number;
  cap?: number;
}

const startPi = ({ project, env }: Lab): ChildProcessWithoutNullStreams =>
  spawn(PI, ["--mode", "rpc", "--no-session"], { cwd: project, env });

/** The contenders take turns round by round, so that a slow spell of the machine falls on all alike. */
export async function raceInPi(contenders: Contender[], race: Race): Promise<Measurement[]> {
  const racers: Racer[] = [];
  try {
    for (const contender of contenders) racers.push(await enter(contender, race));
    const results = racers.map((): Measurement[] => []);
    for (let round = 0; round < race.rounds; round++)
      for (const [place, racer] of racers.entries()) results[place]?.push(await racer.round());
    return results.map(summed);
  } finally {
    for (const racer of racers) await racer.close();
  }
}

interface Racer {
  /** Times from the parent's tool call to its next request. */
  round(): Promise<Measurement>;
  close(): Promise<void>;
}

/** One long-lived Pi, warmed up. */
async function enter(contender: Contender, { workers, script, warmUp = workers, cap = workers }: Race): Promise<Racer> {
  let [calledAt, ms, finished] = [0, Number.NaN, 0];
  let count = warmUp;
  const model: Script = async (request) => {
    if (request.said[0] !== "Start.") {
      const reply = await script(request);
      if (reply === ANSWER) finished++;
      return reply;
    }
    if (request.turn === 0) {
      const tasks = Array.from({ length: count }, (_, index) => `Read note.txt twice (${index}).`);
      calledAt = performance.now();
      return { calls: contender.callsFor(tasks, cap, lab) };
    }
    if (request.turn === 1) ms = performance.now() - calledAt;
    return "Finished.";
  };
  const lab: Lab = await openLab(model, LIFTED, [contender.folder]);
  contender.prepare?.(lab, cap);
  const pi = startPi(lab);
  pi.stderr.resume();
  const lines = createInterface({ input: pi.stdout })[Symbol.asyncIterator]();
  const order = async (command: object, until: string): Promise<void> => {
    pi.stdin.write(`${JSON.stringify(command)}\n`);
    let line = "";
    while (!line.includes(until)) line = (await lines.next()).value;
  };
  const round = async (): Promise<Measurement> => {
    finished = 0;
    const { megabytes } = await lab.measure(async () => {
      await order({ type: "prompt", message: "Start." }, '"type":"agent_settled"');
      return "";
    });
    await order({ type: "new_session" }, '"command":"new_session"');
    return { ms, megabytes, finished };
  };
  await round();
  count = workers;
  return {
    round,
    async close() {
      pi.stdin.end();
      await once(pi, "close");
      await lab.close();
    },
  };
}

/** Up to Pi's first reply over RPC, with the package and without it in turn. */
export async function addedToStart({ folder }: Contender): Promise<number> {
  const lab = await openLab();
  const file = join(lab.agentDir, "settings.json");
  const settings = JSON.parse(readFileSync(file, "utf8"));
  const times: [number[], number[]] = [[], []];
  for (let round = 0; round < 42; round++) {
    writeFileSync(file, JSON.stringify({ ...settings, packages: round % 2 ? [] : [folder] }));
    const start = performance.now();
    const pi = startPi(lab);
    pi.stdin.write('{"type":"get_state"}\n');
    await once(pi.stdout, "data");
    times[round % 2]?.push(performance.now() - start);
    pi.stdin.end();
    await once(pi, "close");
  }
  await lab.close();
  return median(times[0]) - median(times[1]);
}
