import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ToolCall } from "../src/demo/scripted-model.ts";
import { type Fixture, ROOT } from "./fixture.ts";

const PEERS = { "@tintinweb/pi-subagents": "0.19.0", "pi-subagents": "0.88.1" };
const CACHE = join(ROOT, "node_modules", ".cache", "peers");

export interface Contender {
  name: string;
  /** The Pi package. */
  folder: string;
  /** The parent's tool calls that run these tasks, at most `cap` at once. */
  callsFor(tasks: string[], cap: number, fixture: Fixture): ToolCall[];
  /** Its call returns at once, and a message brings the result. */
  reportsLater?: boolean;
  prepare?(fixture: Fixture, cap: number): void;
}

export const DEPUTY_IN_PI: Contender = {
  name: "Deputy",
  folder: ROOT,
  callsFor: (tasks) => [["delegate", { agent: "explorer", tasks: tasks.map((task) => ({ task })) }]],
};

export const TINTINWEB: Contender = {
  name: "tintinweb",
  folder: join(CACHE, "node_modules", "@tintinweb/pi-subagents"),
  prepare: ({ agentDir }, cap) =>
    writeFileSync(join(agentDir, "subagents.json"), JSON.stringify({ maxConcurrentForeground: cap })),
  callsFor: (tasks) =>
    tasks.map((prompt) => [
      "Agent",
      { subagent_type: "general-purpose", description: "Work", prompt, run_in_background: false },
    ]),
};

/** pi-subagents leaves a temp folder behind for each worker. */
export function keepTempFilesInHome({ home, env }: Fixture): void {
  env.TMPDIR = mkdtempSync(join(home, "tmp-"));
}

/** With its workers inside the parent, which is much its faster way. */
export const PI_SUBAGENTS: Contender = {
  name: "pi-subagents",
  folder: join(CACHE, "node_modules", "pi-subagents"),
  prepare(fixture) {
    keepTempFilesInHome(fixture);
    writeFileSync(
      join(fixture.project, "all.js"),
      'const all = await runs.all(args.tasks.map((task, n) => ({ key: "t" + n, agent: "delegate", task, async: false })));\nreturn all.length;',
    );
  },
  callsFor(tasks, cap, { project }) {
    const options = { globalConcurrencyLimit: cap, maxSubagentSpawnsPerRun: tasks.length };
    const many = { workflow: join(project, "all.js"), args: { tasks }, options };
    return [["subagent", { ...(tasks.length === 1 ? { agent: "delegate", task: tasks[0] } : many), async: false }]];
  },
};

export function installPeers(): void {
  if (existsSync(TINTINWEB.folder) && existsSync(PI_SUBAGENTS.folder)) return;
  mkdirSync(CACHE, { recursive: true });
  writeFileSync(join(CACHE, "package.json"), JSON.stringify({ dependencies: PEERS }));
  execFileSync("npm", ["install", "--prefix", CACHE, "--legacy-peer-deps", "--ignore-scripts", "--no-audit"], {
    stdio: "ignore",
  });
}
