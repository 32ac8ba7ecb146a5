import { accessSync, constants, existsSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { isWithin } from "../../../core/paths.ts";
import { type Mount, mountAt, type ShellView } from "../../../core/protocol/workspace.ts";
import { SANDBOX_VARIABLE, type Variables } from "../../../core/variables.ts";
import { tryOr } from "../../../system/files.ts";
import { packageRoot } from "../../../system/locations.ts";
import { CONTROL_SOCKETS } from "../../policy/known-paths.ts";
import { byPrecedence, type Policy } from "../../policy/policy.ts";
import { realPathOf } from "../../policy/real-path.ts";
import { devicesOf, type Launcher, sessionFolderMounts } from "../bubblewrap.ts";
import { findSockets } from "../sockets.ts";
import { ABI, type LandlockRequest, VARIABLE_PREFIX } from "./request.ts";

const USUAL_DEVICES = ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];

/**
 * The sandbox's first process, which adopts every orphan. The command server ends when its host does, and this then
 * kills what is left, one generation in each round. Waiting for the subshell collects the dead.
 */
const REAPER = `
trap : HUP INT TERM
"$@"
round=0
while read -r children </proc/$$/task/$$/children; [ -n "$children" ] && [ $((round += 1)) -lt 5000 ]; do
  kill -KILL $children
  (:)
done 2>/dev/null
`;

export const launcherArguments = (): string[] => ["--no-warnings", join(packageRoot(), "dist", "landlock.cjs")];

export function landlockLauncher(node: string, abi: number, view: ShellView, policy: Policy, run: string): Launcher {
  const devices = [...USUAL_DEVICES.map((name) => `/dev/${name}`), ...devicesOf(policy.settings)];
  const mounts = [
    { path: "/dev", grant: "hidden" } satisfies Mount,
    ...devices.map((path): Mount => ({ path: realPathOf(path), grant: "write" })),
    ...sessionFolderMounts(policy),
    ...policy.mountsFor(view),
  ]
    .map((mount) => ({ ...mount, path: mount.source ?? mount.path }))
    .filter(({ path }) => existsSync(path))
    .sort(byPrecedence);
  const firm = mounts.filter(({ yields }) => !yields);
  const isEnforced = ({ path, grant, yields }: Mount): boolean => {
    const isInWritable = mountAt(firm, dirname(path))?.grant === "write";
    // `sandbox.read` only opens, so it must not narrow a writable folder.
    if (!yields) return !(isInWritable && grant === "read" && policy.isOpenedByUser(path));
    return grant === "hidden" && !isInWritable;
  };
  const request: LandlockRequest = {
    abi,
    grants: mounts.filter(isEnforced).map(({ path, grant }) => ({ path, grant })),
    sockets: [...findSockets(true), ...policy.openedByUser],
    closes: { unix: exposedSockets(view, policy).length > 0, network: !policy.settings.network },
  };
  const envFor = (env: Variables): Variables => ({
    ...Object.fromEntries(
      Object.entries({ ...env, [SANDBOX_VARIABLE]: run }).map(([name, value]) => [VARIABLE_PREFIX + name, value]),
    ),
    // systemd-run finds the user's manager through this.
    XDG_RUNTIME_DIR: env.XDG_RUNTIME_DIR ?? "",
  });
  return { command: [node, ...launcherArguments(), JSON.stringify(request), "/bin/sh", "-c", REAPER, "sh"], envFor };
}

/**
 * The sockets that may run commands for this user, where Landlock is too old to close them by path. While there is
 * one, the shell gets no Unix sockets at all. The service's own ask for a token instead.
 */
export function exposedSockets({ confinement }: ShellView, { paths, openedByUser }: Policy): string[] {
  if (confinement.kind !== "landlock" || confinement.abi >= ABI.socketPaths) return [];
  const isPrivileged = (path: string): boolean => {
    accessSync(path, constants.W_OK);
    const { uid, mode } = statSync(path);
    return uid === process.getuid?.() || (mode & constants.S_IWOTH) === 0 || CONTROL_SOCKETS.includes(path);
  };
  const isExempt = (path: string): boolean => [...paths.hidden, ...openedByUser].some((top) => isWithin(top, path));
  return findSockets(false).filter((path) => !isExempt(path) && tryOr(false, () => isPrivileged(path)));
}
