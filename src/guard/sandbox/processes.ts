import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { uptime } from "node:os";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { RunProcess } from "../../core/run/run.ts";
import { WORKER_VARIABLE } from "../../core/variables.ts";

const STATES: Record<string, string> = {
  R: "running",
  S: "sleeping",
  I: "sleeping",
  D: "blocked",
  U: "blocked",
  T: "stopped",
};
const MARK = new RegExp(`(?:^|[\\0 ])${WORKER_VARIABLE}=(\\w+)`);
/** Linux reports a process's start in these, whatever its kernel's own tick is. */
const TICKS_PER_SECOND = 100;
const ROUNDS_TO_END = 50;

interface Sighting extends RunProcess {
  parent: number;
  run: string | undefined;
}

/**
 * The processes of these runs: those that carry a run's id in their environment, and their children. No process id is
 * ever stored, so none can have passed to a stranger.
 */
export function processesOf(runs: ReadonlySet<string>): Map<string, RunProcess[]> {
  const all = new Map((process.platform === "linux" ? scanLinux() : scanMac()).map((seen) => [seen.pid, seen]));
  const runOf = (seen: Sighting | undefined): string | undefined => seen && (seen.run ?? runOf(all.get(seen.parent)));
  const found = new Map<string, RunProcess[]>();
  for (const seen of all.values()) {
    const run = runOf(seen);
    if (run === undefined || !runs.has(run)) continue;
    const { pid, ageMs, state } = seen;
    found.set(run, [...(found.get(run) ?? []), { pid, command: seen.command || commandOf(pid), ageMs, state }]);
  }
  return found;
}

let batch: { runs: Set<string>; ended: Promise<Map<string, RunProcess[]>> } | undefined;

/** Ends a run's processes, and says which there were. Runs that end together share one look at the system. */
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
  for (let round = 0, left = first; left.size > 0 && round < ROUNDS_TO_END; round++, left = processesOf(runs)) {
    for (const { pid } of [...left.values()].flat()) ignoringErrors(() => process.kill(pid, "SIGKILL"));
    await sleep(2 * round);
  }
  return first;
}

function scanLinux(): Sighting[] {
  const now = uptime();
  return readdirSync("/proc").flatMap((name) => {
    if (!/^\d+$/.test(name)) return [];
    // Another user's environment cannot be read, and a kernel thread or a zombie has none.
    const environment = ignoringErrors(() => readFileSync(`/proc/${name}/environ`, "latin1"));
    const stat =
      environment === undefined ? undefined : ignoringErrors(() => readFileSync(`/proc/${name}/stat`, "latin1"));
    const [state = "Z", parent, ...rest] = stat?.slice(stat.lastIndexOf(")") + 2).split(" ") ?? [];
    if (state === "Z") return [];
    const ageMs = Math.max(0, Math.round((now - Number(rest[17]) / TICKS_PER_SECOND) * 1000));
    const run = MARK.exec(`\0${environment}`.replaceAll(" ", ""))?.[1];
    return [{ pid: Number(name), parent: Number(parent), state: STATES[state] ?? state, ageMs, command: "", run }];
  });
}

function commandOf(pid: number): string {
  return ignoringErrors(() => readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim()) ?? "";
}

/** `ps -E` puts the environment after the command. It is asked twice so that no variable is shown as a command. */
function scanMac(): Sighting[] {
  const ps = (...flags: string[]): string[][] =>
    execFileSync("/bin/ps", [...flags, "-Aww", "-o", "pid=,ppid=,etime=,stat=,command="], {
      encoding: "utf8",
      maxBuffer: 2 ** 28,
    })
      .split("\n")
      .flatMap((line) =>
        [/^\s*(\d+)\s+(\d+)\s+(\S+)\s+([^Z\s])\S*\s+(.*)/.exec(line)?.slice(1) ?? []].filter((row) => row.length > 0),
      );
  const withEnvironment = new Map(ps("-E").map(([pid, , , , text]) => [pid, text ?? ""]));
  return ps().map(([pid, parent, elapsed = "", state = "", command = ""]) => {
    const seconds = elapsed
      .split(/[-:]/)
      .reverse()
      .reduce((sum, part, index) => sum + Number(part) * ([1, 60, 3600, 86_400][index] ?? 0), 0);
    const run = MARK.exec(withEnvironment.get(pid)?.slice(command.length) ?? "")?.[1];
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

/** Any process can end between being listed and being looked at. */
function ignoringErrors<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
