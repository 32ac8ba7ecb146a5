import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ToolCall } from "../src/demo/scripted-model.ts";
import { type Fixture, ROOT } from "./fixture.ts";

const PEERS = { "@tintinweb/pi-subagents": "0.19.0", "pi-subagents": "0.88.1" };
const CACHE = join(ROOT, "node_modules", ".cache", "peers");

export interface Work {
  tasks: string[];
  /** How many may run at once. */
  cap: number;
  /** Whether each is a writer in a worktree. Otherwise it is the tool's own agent for reading. */
  worktree?: boolean;
}

export interface Contender {
  name: string;
  /** The Pi package. */
  folder: string;
  /** The parent's tool calls that do the work. */
  callsFor(work: Work, fixture: Fixture): ToolCall[];
  /** The parent's next calls, if the work takes two. */
  nextCalls?(work: Work, results: string[]): ToolCall[];
  /** Its call returns at once, and a message brings the result. */
  reportsLater?: boolean;
  prepare?(fixture: Fixture, cap: number): void;
}

export const DEPUTY_IN_PI: Contender = {
  name: "Deputy",
  folder: ROOT,
  callsFor: ({ tasks, worktree }) => [
    ["delegate", { ...(worktree ? { worktree } : { agent: "explorer" }), tasks: tasks.map((task) => ({ task })) }],
  ],
};

export const TINTINWEB: Contender = {
  name: "tintinweb",
  folder: join(CACHE, "node_modules", "@tintinweb/pi-subagents"),
  prepare: ({ agentDir }, cap) =>
    writeFileSync(join(agentDir, "subagents.json"), JSON.stringify({ maxConcurrentForeground: cap })),
  callsFor({ tasks, worktree }) {
    const agent = worktree ? { subagent_type: "general-purpose", isolation: "worktree" } : { subagent_type: "Explore" };
    return tasks.map((prompt) => ["Agent", { ...agent, description: "Work", prompt, run_in_background: false }]);
  },
};

/** Without the files that this agent writes by default. */
const READER = { agent: "scout", output: false, progress: false };

/** With its workers inside the parent, which is much its faster way. */
export const PI_SUBAGENTS: Contender = {
  name: "pi-subagents",
  folder: join(CACHE, "node_modules", "pi-subagents"),
  prepare({ home, env }) {
    // It leaves a temp folder behind for each worker.
    env.TMPDIR = mkdtempSync(join(home, "tmp-"));
    writeFileSync(
      join(home, "all.js"),
      'const all = await runs.all(args.tasks.map((task, n) => ({ ...args.settings, key: "t" + n, task })));\nreturn all.map((run) => run.output);',
    );
  },
  callsFor({ tasks, cap, worktree }, { home }) {
    const settings = { ...(worktree ? { agent: "delegate", worktree } : READER), async: false };
    const options = { globalConcurrencyLimit: cap, maxSubagentSpawnsPerRun: tasks.length };
    const many = { workflow: join(home, "all.js"), args: { tasks, settings }, options, async: false };
    return [["subagent", tasks.length === 1 ? { ...settings, task: tasks[0] } : many]];
  },
};

export const CONTENDERS = [DEPUTY_IN_PI, TINTINWEB, PI_SUBAGENTS];

export function installPeers(): void {
  if (existsSync(TINTINWEB.folder) && existsSync(PI_SUBAGENTS.folder)) return;
  mkdirSync(CACHE, { recursive: true });
  writeFileSync(join(CACHE, "package.json"), JSON.stringify({ dependencies: PEERS }));
  execFileSync("npm", ["install", "--prefix", CACHE, "--legacy-peer-deps", "--ignore-scripts", "--no-audit"], {
    stdio: "ignore",
  });
}
