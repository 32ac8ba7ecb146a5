import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { uptime } from "node:os";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { RunProcess } from "../../core/run/run.ts";
import { SANDBOX_VARIABLE, WORKER_VARIABLE } from "../../core/variables.ts";
import { tryOr } from "../../system/files.ts";
import { isBuildServer } from "./build-servers.ts";

const STATES: Record<string, string> = {
  R: "running",
  S: "sleeping",
  I: "sleeping",
  D: "blocked",
  U: "blocked",
  T: "stopped",
};
const RUN_ID = new RegExp(`(?:^|[\\0 ])${WORKER_VARIABLE}=(\\w+)`);
const SANDBOX_ID = new RegExp(`\\0${SANDBOX_VARIABLE}=(\\w+)`);
/** The unit of a process's start time in /proc. It is fixed, whatever the kernel's own tick rate is. */
const TICKS_PER_SECOND = 100;
const MAX_KILL_ROUNDS = 50;

interface ProcessInfo extends RunProcess {
  parent: number;
  run: string | undefined;
  sandbox?: string;
}

/**
 * Finds the processes that have a run's id in their environment, and their children. Process ids are never stored,
 * because the system reuses them.
 */
export function processesOf(runs: ReadonlySet<string>): Map<string, RunProcess[]> {
  const all = new Map((process.platform === "linux" ? scanLinux() : scanMac()).map((info) => [info.pid, info]));
  const runOf = (info: ProcessInfo | undefined): string | undefined => {
    const parent = info && all.get(info.parent);
    // A Landlock sandbox adopts orphans, so one that has dropped its variables is known by that parent.
    return info && (info.run ?? (info.sandbox ? undefined : parent?.sandbox) ?? runOf(parent));
  };
  const found = new Map<string, RunProcess[]>();
  for (const info of all.values()) {
    const run = runOf(info);
    if (run === undefined || !runs.has(run)) continue;
    const { pid, ageMs, state } = info;
    found.set(run, [...(found.get(run) ?? []), { pid, command: info.command || commandOf(pid), ageMs, state }]);
  }
  return found;
}

/** Changes whenever one of a run's background jobs starts, runs or ends. Undefined where that cannot be told. */
export function jobActivityOf(run: string): string | undefined {
  if (process.platform !== "linux") return undefined;
  const jobs = (processesOf(new Set([run])).get(run) ?? []).filter(({ command }) => !isBuildServer(command));
  // Bytes written would miss a deletion, so count each thread's context switches.
  const threadsOf = ({ pid }: RunProcess): string[] =>
    readdirSync(`/proc/${pid}/task`).map((id) => {
      const switches = readFileSync(`/proc/${id}/status`, "latin1").match(/^State:\s+\w|ctxt_switches.*/gm);
      return `${id} ${switches}`;
    });
  const threads = tryOr([], () => jobs.flatMap(threadsOf)).join();
  return threads === "" || /State:\s+[RD]/.test(threads) ? undefined : threads;
}

let batch: { runs: Set<string>; ended: Promise<Map<string, RunProcess[]>> } | undefined;

/** Kills a run's processes and returns them. Runs that end together share one scan of the process table. */
export async function endProcessesOf(run: string): Promise<RunProcess[]> {
  if (!batch) {
    const runs = new Set<string>();
    batch = { runs, ended: nextTurn().then(() => endAll(runs)) };
  }
  batch.runs.add(run);
  return (await batch.ended).get(run) ?? [];
}

async function endAll(runs: Set<string>): Promise<Map<string, RunProcess[]>> {
  batch = undefined;
  const first = processesOf(runs);
  for (let round = 0, left = first; left.size > 0 && round < MAX_KILL_ROUNDS; round++, left = processesOf(runs)) {
    for (const { pid } of [...left.values()].flat()) tryOr(undefined, () => process.kill(pid, "SIGKILL"));
    await sleep(2 * round);
  }
  return first;
}

function scanLinux(): ProcessInfo[] {
  const now = uptime();
  return readdirSync("/proc").flatMap((name) => {
    if (!/^\d+$/.test(name)) return [];
    // Another user's environment cannot be read, and a kernel thread or a zombie has none.
    const environment = tryOr(undefined, () => readFileSync(`/proc/${name}/environ`, "latin1"));
    if (environment === undefined) return [];
    const stat = tryOr(undefined, () => readFileSync(`/proc/${name}/stat`, "latin1"));
    const [state = "Z", parent, ...rest] = stat?.slice(stat.lastIndexOf(")") + 2).split(" ") ?? [];
    if (state === "Z") return [];
    const ageMs = Math.max(0, Math.round((now - Number(rest[17]) / TICKS_PER_SECOND) * 1000));
    const run = RUN_ID.exec(`\0${environment}`.replaceAll(" ", ""))?.[1];
    const sandbox = SANDBOX_ID.exec(`\0${environment}`)?.[1];
    return [
      { pid: Number(name), parent: Number(parent), state: STATES[state] ?? state, ageMs, command: "", run, sandbox },
    ];
  });
}

function commandOf(pid: number): string {
  return tryOr("", () => readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim());
}

/** Runs `ps` with and without `-E`, which appends the environment, so that no variable is shown in a command. */
function scanMac(): ProcessInfo[] {
  const ps = (...flags: string[]): string[][] =>
    execFileSync("/bin/ps", [...flags, "-Aww", "-o", "pid=,ppid=,etime=,stat=,command="], {
      encoding: "utf8",
      maxBuffer: 2 ** 28,
    })
      .split("\n")
      .map((line) => /^\s*(\d+)\s+(\d+)\s+(\S+)\s+([^Z\s])\S*\s+(.*)/.exec(line)?.slice(1))
      .filter((row) => row !== undefined);
  const withEnvironment = new Map(ps("-E").map(([pid, , , , text]) => [pid, text ?? ""]));
  return ps().map(([pid, parent, elapsed = "", state = "", command = ""]) => {
    const seconds = elapsed
      .split(/[-:]/)
      .reverse()
      .reduce((sum, part, index) => sum + Number(part) * ([1, 60, 3600, 86_400][index] ?? 0), 0);
    const run = RUN_ID.exec(withEnvironment.get(pid)?.slice(command.length) ?? "")?.[1];
    return {
      pid: Number(pid),
      parent: Number(parent),
      state: STATES[state] ?? state,
      ageMs: seconds * 1000,
      command,
      run,
    };
  });
}
