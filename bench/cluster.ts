import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import type { Run, RunOptions } from "../src/client/index.ts";
import type { Script } from "../src/demo/scripted-model.ts";
import { ANSWER, createFixture, DEPUTY, loadLibrary } from "./fixture.ts";
import { startQueueServer } from "./queue-server.ts";

const RUNS = 24;
const SLOTS = 2;
const LONG_TURNS = 20;

/** Called when a node asks for the second turn of a run that is to be interrupted. It is never answered. */
let onStall: (() => void) | undefined;
let onTakeover: (() => void) | undefined;

const script: Script = ({ said: [task = ""], turn }) => {
  if (task.startsWith("stall") && turn === 1) {
    const stall = onStall;
    onStall = undefined;
    (stall ?? onTakeover)?.();
    return stall ? undefined : ANSWER;
  }
  const command = task.startsWith("long")
    ? `seq ${turn}000 ${turn}999 | tee out${turn}.txt`
    : "sleep 5; date > built.txt";
  return turn < (task.startsWith("long") ? LONG_TURNS - 1 : 1) ? { calls: [["bash", { command }]] } : ANSWER;
};

const fixture = await createFixture(script);
const server = await startQueueServer(join(fixture.home, "server"));
const redis = new Redis(server.url);
const { connect } = await loadLibrary();
const { deputy } = fixture;
const nodes: { name: string; command: ChildProcess; client: typeof deputy }[] = [];

async function addNode(): Promise<void> {
  const name = `node${nodes.length + 1}`;
  const env = { ...fixture.env, HOME: join(fixture.home, name) };
  for (const file of ["models.json", "settings.json"])
    cpSync(join(fixture.agentDir, file), join(env.HOME, ".pi", "agent", file));
  const args = ["node", "--url", server.url, "--runs", `${SLOTS}`, "--name", name, "--label", name];
  const command = spawn(DEPUTY, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  nodes.push({ name, command, client: connect({ env }) });
  await once(command.stderr, "data");
  await finish(1, { task: "warm up", on: name });
}

async function finish(count: number, options: RunOptions): Promise<Run[]> {
  const runs = await Promise.all(Array.from({ length: count }, () => deputy.run({ remote: true, ...options })));
  const failed = runs.find((run) => run.state !== "ended" || run.outcome !== "done" || !run.changed?.length);
  if (failed) throw new Error(JSON.stringify(failed));
  return runs;
}

/** What the server handled while `work` lasted, for each of `count`. */
async function traffic(what: string, count: number, work: () => Promise<unknown>): Promise<void> {
  const read = async (): Promise<number[]> => {
    const info = await redis.info();
    const sum = (names: string): number =>
      [...info.matchAll(new RegExp(`^(?:${names}):(.+)`, "gm"))].reduce((total, [, value]) => total + Number(value), 0);
    return [
      sum("total_net_input_bytes|total_net_output_bytes") / 1000,
      sum("total_commands_processed"),
      sum("used_cpu_sys|used_cpu_user") * 1000,
    ];
  };
  const before = await read();
  await work();
  const figures = (await read()).map((after, place) => ((after - (before[place] ?? 0)) / count).toFixed(1));
  console.log(`| ${what} | ${figures.join(" | ")} |`);
}

async function takeover(signal: "SIGKILL" | "SIGSTOP"): Promise<void> {
  const stalled = new Promise<void>((resolve) => {
    onStall = resolve;
  });
  const taken = new Promise<void>((resolve) => {
    onTakeover = resolve;
  });
  const run = await deputy.start({ task: "stall", remote: true });
  await stalled;
  const { node: name } = await deputy.get(run);
  const victim = nodes.find((node) => node.name === name);
  const { pid, hosts = [] } = (await victim?.client.serviceStatus()) ?? {};
  const pids = [victim?.command.pid, pid, ...hosts.map((host) => host.pid)].filter((one) => typeof one === "number");
  for (const one of pids) process.kill(one, signal);
  const start = performance.now();
  await taken;
  console.log(
    `From ${signal} of a node to the run's next request on another: ${((performance.now() - start) / 1000).toFixed(1)} s`,
  );
  for (const one of signal === "SIGSTOP" ? pids : []) process.kill(one, "SIGCONT");
  await deputy.wait(run);
}

try {
  writeFileSync(join(fixture.agentDir, "deputy.json"), JSON.stringify({ cluster: { url: server.url } }));
  execFileSync("git", ["init", "-q"], { cwd: fixture.project, env: fixture.env });
  console.log("| Nodes | Time | Runs a minute | Over one node |\n| --- | --- | --- | --- |");
  let alone = 0;
  while (nodes.length < 4) {
    await addNode();
    const start = performance.now();
    await finish(RUNS, { task: "build" });
    const seconds = (performance.now() - start) / 1000;
    alone ||= seconds;
    console.log(
      `| ${nodes.length} | ${seconds.toFixed(1)} s | ${Math.round((60 * RUNS) / seconds)} | ${(alone / seconds).toFixed(2)} |`,
    );
  }

  console.log("\n| At the server, for | KB | Commands | CPU ms |\n| --- | --- | --- | --- |");
  await traffic("A run of 2 turns", RUNS, () => finish(RUNS, { task: "build" }));
  await traffic(`A run of ${LONG_TURNS} turns, each with 6 KB of output and a new file`, 8, () =>
    finish(8, { task: "long" }),
  );
  await traffic("An idle node, in one second", nodes.length * 10, () => sleep(10_000));
  console.log();
  for (const signal of ["SIGSTOP", "SIGKILL"] as const) await takeover(signal);
} finally {
  for (const { command, client } of nodes) {
    command.kill("SIGKILL");
    await client.stopService();
  }
  redis.disconnect();
  await fixture.stopService();
  await server.kill();
  await fixture.close();
}
