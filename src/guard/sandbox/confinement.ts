import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Confinement, ShellView } from "../../core/protocol/workspace.ts";
import type { GuardSettings } from "../../core/run/plan.ts";
import { oneLine } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { findProgram } from "../../system/programs.ts";
import type { Policy } from "../policy/policy.ts";
import { BUBBLEWRAP_BASE, bubblewrapLauncher, type Launcher } from "./bubblewrap.ts";
import { landlockLauncher, launcherArguments } from "./landlock/launcher.ts";
import { ABI } from "./landlock/request.ts";
import { seatbeltProfile } from "./seatbelt.ts";

const SANDBOX_EXEC = "/usr/bin/sandbox-exec";
/** How long a failed probe is cached. It is short, so that installing the package helps the next run. */
const FAILED_PROBE_MS = 3000;

type Probe = Promise<{ output?: string; failure?: string }>;

const probes = new Map<string, Probe>();
let usesLandlock = false;

/** Whether this process has offered a run Landlock, under which a shell may be able to connect to the service. */
export const hasOfferedLandlock = (): boolean => usesLandlock;

/** What a command prints, or why it fails. */
function probe(program: string, args: string[], env: Variables = {}): Probe {
  const key = JSON.stringify([program, args, env]);
  const result =
    probes.get(key) ??
    promisify(execFile)(program, args, { env, timeout: 20_000 }).then(
      ({ stdout }) => ({ output: stdout }),
      (error) => {
        setTimeout(() => probes.delete(key), FAILED_PROBE_MS).unref();
        return { failure: oneLine(error.stderr || error.message, 200) };
      },
    );
  probes.set(key, result);
  return result;
}

/** Finds the sandbox that this machine can give a run's shell. */
export async function findConfinement(settings: GuardSettings, env: Variables, cwd: string): Promise<Confinement> {
  const systemd = await findSystemd(settings, env, cwd);
  if (!settings.sandbox) return { kind: "off", systemd };
  if (process.platform === "darwin") {
    const { failure } = await probe(SANDBOX_EXEC, ["-p", "(version 1)(allow default)", "/usr/bin/true"]);
    return failure
      ? { kind: "unavailable", cause: `macOS's sandbox cannot start here (${failure}).` }
      : { kind: "seatbelt", program: SANDBOX_EXEC };
  }
  const bubblewrap = await findBubblewrap(env, cwd);
  if (bubblewrap.kind !== "unavailable") return { ...bubblewrap, systemd };
  const landlock = await findLandlock(env);
  if (landlock.kind !== "unavailable") return { ...landlock, systemd };
  return { kind: "unavailable", cause: `${bubblewrap.cause} ${landlock.cause}` };
}

/** DEPUTY_LANDLOCK_ABI makes Deputy use no more than that version of Landlock, as on an older kernel. */
async function findLandlock(env: Variables): Promise<Confinement> {
  const { output, failure = "DEPUTY_LANDLOCK_ABI is too low" } = await probe(process.execPath, launcherArguments());
  const abi = Math.min(Number(output), Number(env.DEPUTY_LANDLOCK_ABI || Infinity));
  if (!(abi >= ABI.truncation))
    return { kind: "unavailable", cause: `Landlock, which needs Linux 6.2, cannot be used either (${failure}).` };
  usesLandlock = true;
  return { kind: "landlock", program: process.execPath, abi };
}

async function findBubblewrap(env: Variables, cwd: string): Promise<Confinement> {
  const program = findProgram("bwrap", env.PATH, cwd);
  if (!program) return { kind: "unavailable", cause: "bubblewrap is not installed." };
  const { failure } = await probe(program, [...BUBBLEWRAP_BASE, "/bin/sh", "-c", ":"]);
  if (!failure) return { kind: "bubblewrap", program };
  return { kind: "unavailable", cause: `bubblewrap cannot start (${failure}).` };
}

async function findSystemd(
  { memoryMb, cpus, processes }: GuardSettings,
  env: Variables,
  cwd: string,
): Promise<string[] | undefined> {
  const program = (memoryMb ?? cpus ?? processes) && findProgram("systemd-run", env.PATH, cwd);
  if (!program) return undefined;
  const limits = [
    memoryMb && `MemoryMax=${memoryMb}M`,
    memoryMb && "MemorySwapMax=0",
    cpus && `CPUQuota=${Math.ceil(cpus * 100)}%`,
    processes && `TasksMax=${processes}`,
  ];
  const args = [
    ...(process.getuid?.() === 0 ? [] : ["--user"]),
    "--scope",
    "--quiet",
    "--collect",
    ...limits.flatMap((limit) => (limit ? ["--property", limit] : [])),
  ];
  const bus = { XDG_RUNTIME_DIR: env.XDG_RUNTIME_DIR ?? "" };
  return (await probe(program, [...args, "/bin/sh", "-c", ":"], bus)).failure ? undefined : [program, ...args];
}

export function launcherOf(view: ShellView, policy: Policy, run: string): Launcher {
  const { confinement } = view;
  const systemd = confinement.systemd ?? [];
  if (confinement.kind === "seatbelt") return { command: [confinement.program, "-p", seatbeltProfile(policy, view)] };
  const sandbox =
    confinement.kind === "bubblewrap"
      ? bubblewrapLauncher(confinement.program, view, policy)
      : confinement.kind === "landlock"
        ? landlockLauncher(confinement.program, confinement.abi, view, policy, run)
        : undefined;
  return { ...sandbox, command: [...systemd, ...(sandbox?.command ?? [])] };
}

/** The fallback without systemd. Memory is limited per process, and a process limit needs bubblewrap's namespace. */
export function ulimitsOf(
  { kind, systemd }: Confinement,
  { memoryMb, processes }: GuardSettings,
): { memoryMb?: number; processes?: number } {
  if (systemd || process.platform !== "linux") return {};
  return { memoryMb, processes: kind === "bubblewrap" && process.getuid?.() !== 0 ? processes : undefined };
}

export function describeConfinement(
  confinement: Confinement,
  settings: GuardSettings,
): { detail: string; gaps: string[] } {
  const limits = confinement.systemd ? settings : { cpus: undefined, ...ulimitsOf(confinement, settings) };
  const caps = ["memoryMb", "cpus", "processes"] as const;
  const how = confinement.systemd ? "through systemd" : "through ulimit, which counts memory for each process";
  const inForce = caps.filter((cap) => limits[cap]).map((cap) => `${cap} ${limits[cap]}`);
  const network = settings.network || confinement.kind === "off" ? "network open" : "network closed";
  const name = confinement.kind === "landlock" ? `landlock ${confinement.abi}` : confinement.kind;
  return {
    detail: [name, network, inForce.length > 0 ? `${inForce.join(", ")} ${how}` : "no caps"].join("; "),
    gaps: caps
      .filter((cap) => settings[cap] && !limits[cap])
      .map((cap) => `sandbox.${cap} is not in force: it needs systemd`),
  };
}
