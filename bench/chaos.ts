import { hash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Deputy, EndedRun, RunEvent } from "../src/client/index.ts";
import type { ModelReply, ModelRequest } from "../src/demo/scripted-model.ts";
import { rateLimit } from "../test/support/rate-limit.ts";
import { createFixture } from "./fixture.ts";

const STEPS = 3;
const FAULTS = { "429": 0.08, "500": 0.04, "529": 0.08, reset: 0.02, dropped: 0.03, stalled: 0.005 };
/** Each of these meets every request for a while. They take turns, at even intervals of the work. */
const SPELLS = ["outage", "spent window", "rate limit"] as const;
const SPELL_MS = 2000;

interface ChaosOptions {
  runs: number;
  seed: number;
  /** How many times a host or the service is killed. They take turns, each at a random point of its share of the work. */
  kills: number;
}

interface ChaosReport {
  faults: Record<string, number>;
  /** Attempts beyond each run's first. */
  recoveries: number;
  violations: string[];
}

/** The second stage's tasks depend on the order in which the first stage's steps end. */
const FLOW = `let next = args.first + args.items;
const run = (n) => agent("run-" + n, { files: ["run-" + n + "/"] });
return await pipeline([...Array(args.items).keys()], (n) => run(args.first + n), async (last) => [last, await run(next++)]);`;

/**
 * Each run appends numbered steps to a file of its own, while the provider and the processes fail around it. Two in five
 * of the runs are the steps of a flow.
 */
export async function chaos({ runs, seed, kills }: ChaosOptions): Promise<ChaosReport> {
  const faults: Record<string, number> = {};
  const count = (fault: string): void => {
    faults[fault] = (faults[fault] ?? 0) + 1;
  };
  const randomFor = (key: string): number =>
    Number.parseInt(hash("sha256", `${seed} ${key}`).slice(0, 8), 16) / 2 ** 32;
  const tries = new Map<string, number>();
  let served = 0;
  let killing = Promise.resolve();
  let spell: { name: (typeof SPELLS)[number]; until: number } | undefined;
  const rate = rateLimit({ kind: "sliding window", unit: "requests", limit: 5, windowMs: 500, tells: "headers" });

  function script({ said, turn, response }: ModelRequest): ModelReply | undefined {
    const now = performance.now();
    const { isAdmitted, headers } = rate.take(1, now);
    if (spell && now < spell.until && !(spell.name === "rate limit" && isAdmitted)) {
      count(spell.name);
      if (spell.name === "outage") return void response.destroy();
      if (spell.name === "rate limit") return { status: 429, headers, body: { error: { message: "chaos" } } };
      const error = { type: "usage_limit_reached", resets_in_seconds: (spell.until - now) / 1000 };
      return { status: 429, body: { error } };
    }

    // Choose the fault from the request, not from the order of arrival, so that a seed is reproducible.
    const task = said[0]?.split("\n")[0];
    const key = `${task} ${turn}`;
    tries.set(key, (tries.get(key) ?? 0) + 1);
    const fault = faultFor(randomFor(`${key} ${tries.get(key)}`));
    if (fault) count(fault);
    if (fault === "reset") return void response.destroy();
    if (Number(fault)) return { status: Number(fault), body: { error: { message: "chaos" } } };
    if (fault) {
      const half = `data: ${JSON.stringify({ choices: [{ index: 0, delta: { content: "Half" } }] })}\n\n`;
      response.writeHead(200, { "content-type": "text/event-stream" }).write(half, () => {
        if (fault === "dropped") response.destroy();
      });
      return undefined;
    }

    const interval = Math.floor((runs * (STEPS + 1)) / (kills + 1));
    const share = Math.floor(++served / interval);
    const name = SPELLS[share % SPELLS.length];
    if (name && served % interval === interval >> 1) spell = { name, until: now + SPELL_MS };
    if (share < kills && served % interval === 1 + Math.floor(randomFor(`kill ${share}`) * (interval - 1)))
      killing = killing.then(() => killOne(deputy, share % 2 === 0 ? "host" : "service")).then(count);
    return turn < STEPS ? { calls: [["bash", { command: `echo ${turn} >> ${task}/steps` }]] } : `finished ${task}`;
  }

  const fixture = await createFixture(script, { retry: { baseDelayMs: 20 }, budget: { maxSilenceMs: 5000 } });
  const { deputy } = fixture;
  try {
    const items = Math.floor(runs / 5);
    const first = runs - 2 * items;
    const [flow, ...alone] = await Promise.all([
      deputy.flow({ script: FLOW, args: { first, items } }),
      ...Array.from({ length: first }, (_, index) => deputy.run({ task: `run-${index}`, files: [`run-${index}/`] })),
    ]);
    await killing;
    const steps = await deputy.steps(flow);
    const ended = [...alone, ...steps] as EndedRun[];
    const stored = await deputy.list({ all: true });
    const violations = ended.flatMap((run) => violationsOf(run, fixture.project).map((what) => `${run.task}: ${what}`));
    const answers = [flow.report].flat(2).sort().join();
    if (
      flow.outcome !== "done" ||
      answers !==
        steps
          .map(({ text }) => text)
          .sort()
          .join()
    )
      violations.push(`the flow ended as ${flow.outcome}, with ${flow.error ?? answers}`);
    if (flow.turns !== 2 * items * (STEPS + 1)) violations.push(`the flow counted ${flow.turns} turns`);
    if (stored.length !== runs + 1) violations.push(`${stored.length} runs are stored`);
    return { faults, recoveries: ended.reduce((sum, run) => sum + run.attempt - 1, 0), violations };
  } finally {
    await fixture.close();
  }
}

/** The fault whose share of the range from 0 to 1 holds `random`. */
function faultFor(random: number): string | undefined {
  let end = 0;
  for (const [fault, share] of Object.entries(FAULTS)) {
    end += share;
    if (random < end) return fault;
  }
  return undefined;
}

async function killOne(deputy: Deputy, victim: "host" | "service"): Promise<string> {
  for (let looks = 0; looks < 100; looks++) {
    const { pid, hosts } = await deputy.serviceStatus();
    const target = victim === "service" ? pid : hosts.find((host) => host.runs > 0)?.pid;
    if (target) {
      process.kill(target, "SIGKILL");
      return `killed ${victim}`;
    }
    await sleep(50);
  }
  return `found no ${victim} to kill`;
}

function violationsOf(run: EndedRun, project: string): string[] {
  const lines = (path: string): string[] => (existsSync(path) ? readFileSync(path, "utf8").trimEnd().split("\n") : []);
  const events = lines(join(run.folder, "events.jsonl")).map((line): RunEvent => JSON.parse(line));
  const ends = events.filter((event) => event.type === "ended");
  const steps = lines(join(project, run.task, "steps"));
  const checks = {
    [`ended as ${run.outcome}: ${run.error}`]: run.outcome === "done",
    [`has the text "${run.text}"`]: run.text === `finished ${run.task}`,
    "did not end exactly once":
      ends.filter((end) => end.outcome !== "partial").length === 1 && events.at(-1) === ends.at(-1),
    "lacks an end or a record for an attempt":
      ends.length === run.attempt && ends.every((end) => existsSync(join(run.folder, `attempt-${end.attempt}.json`))),
    "has a gap in its events": events.every((event, index) => event.seq === index + 1),
    [`repeated a step: ${steps}`]: new Set(steps).size === steps.length,
    // A kill can come between requesting a command and running it. The scripted model does not repeat that step.
    [`skipped more steps than it had recoveries: ${steps}`]: STEPS - steps.length <= run.attempt - 1,
    "has the wrong changes":
      run.changed?.map(({ path }) => path).join() === (steps.length > 0 ? `${run.task}/steps` : ""),
    [`counted ${run.turns} turns`]: run.turns === STEPS + 1,
  };
  return Object.entries(checks).flatMap(([violation, holds]) => (holds ? [] : [violation]));
}
