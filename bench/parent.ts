// Delegation from inside Pi. Give the folder of @tintinweb/pi-subagents, the fastest peer, to measure that too.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Script, ToolCall } from "../src/demo/scripted-model.ts";
import { ANSWER, openLab, PI, ROOT, threeTurns } from "./lab.ts";

const LIMITS = { composition: { maxDelegationsPerTurn: 1000, maxParallel: 64 } };
const median = (values: number[]): number => Math.round(values.toSorted((a, b) => a - b)[values.length >> 1] ?? 0);

async function measure(name: string, folder: string, callsFor: (tasks: string[]) => ToolCall[]): Promise<void> {
  let calledAt = 0;
  let finished = 0;
  let times: number[] = [];
  const script: Script = async (request) => {
    const count = Number(/^Start (\d+)/.exec(request.said.at(-1) ?? "")?.[1]);
    if (!count) {
      const reply = await threeTurns(request);
      if (reply === ANSWER) finished++;
      return reply;
    }
    if (request.toolResults.length > 0) return String(times.push(performance.now() - calledAt));
    calledAt = performance.now();
    return { calls: callsFor(Array.from({ length: count }, (_, index) => `Read note.txt twice (${index}).`)) };
  };
  const lab = await openLab(script, LIMITS, [folder]);
  writeFileSync(join(lab.agentDir, "subagents.json"), JSON.stringify({ maxConcurrentForeground: 64 }));
  const pi = spawn(PI, ["--mode", "rpc", "--no-session"], { cwd: lab.project, env: lab.env });
  const lines = createInterface({ input: pi.stdout })[Symbol.asyncIterator]();
  const order = async (command: object, until: string): Promise<void> => {
    pi.stdin.write(`${JSON.stringify(command)}\n`);
    while (!(await lines.next()).value.includes(until));
  };

  for (const [count, repeats] of [
    [1, 21],
    [64, 5],
    [500, 1],
  ] as const) {
    [times, finished] = [[], 0];
    for (let round = 0; round < repeats; round++) {
      await order({ type: "prompt", message: `Start ${count}` }, '"type":"agent_settled"');
      await order({ type: "new_session" }, '"command":"new_session"');
    }
    const first = count === 1 ? ` (the first: ${Math.round(times[0] ?? 0)} ms)` : "";
    console.log(`| ${name} | ${finished / repeats} of ${count} | ${median(times)} ms${first} |`);
  }
  pi.stdin.end();
  await once(pi, "close");

  await lab.stopService();
  const settingsFile = join(lab.agentDir, "settings.json");
  const settings = JSON.parse(readFileSync(settingsFile, "utf8"));
  const starts: [number[], number[]] = [[], []];
  for (let round = 0; round < 42; round++) {
    const start = performance.now();
    writeFileSync(settingsFile, JSON.stringify({ ...settings, packages: round % 2 ? [] : [folder] }));
    const next = spawn(PI, ["--mode", "rpc", "--no-session"], { cwd: lab.project, env: lab.env });
    next.stdin.write('{"type":"get_state"}\n');
    await once(next.stdout, "data");
    starts[round % 2]?.push(performance.now() - start);
    next.stdin.end();
    await once(next, "close");
  }
  console.log(`| ${name} | Added to Pi's start | ${median(starts[0]) - median(starts[1])} ms |`);
  await lab.close();
}

await measure("Deputy", ROOT, (tasks) => [["delegate", { agent: "explorer", tasks: tasks.map((task) => ({ task })) }]]);
if (process.argv[2]) {
  const call = { subagent_type: "general-purpose", description: "Read", run_in_background: false };
  await measure("tintinweb", resolve(process.argv[2]), (tasks) =>
    tasks.map((prompt) => ["Agent", { ...call, prompt }]),
  );
}
