import { existsSync, readdirSync, statSync } from "node:fs";
import { isWithin } from "../../core/paths.ts";
import { type Mount, mountAt, pinnedFolders, type ShellView } from "../../core/protocol/workspace.ts";
import type { GuardSettings } from "../../core/run/plan.ts";
import type { Variables } from "../../core/variables.ts";
import { expandHome } from "../../system/locations.ts";
import { byPrecedence, type Policy } from "../policy/policy.ts";
import { realPathOf } from "../policy/real-path.ts";
import { prepareOverlays } from "./overlay.ts";
import { findSockets } from "./sockets.ts";

const GPU_DEVICE = /^(nvidia.*|dri|kfd|dxg)$/;

/** Root may still work in other owners' files. The mounts confine it, and it cannot change them. */
const ROOT_CAPABILITIES = ["CAP_DAC_OVERRIDE", "CAP_CHOWN", "CAP_FOWNER"];

export const BUBBLEWRAP_BASE = [
  ...["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"],
  ...["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL"],
];

export interface Launcher {
  /** What goes in front of a program to confine it. */
  command: string[];
  onStarted?(): void;
  /** The variables that the launcher needs in order to give the program `env`. */
  envFor?(env: Variables): Variables;
}

export function devicesOf({ gpu, devices }: GuardSettings): string[] {
  const gpus = gpu ? readdirSync("/dev").filter((name) => GPU_DEVICE.test(name)) : [];
  return [...devices, ...gpus.map((name) => `/dev/${name}`)];
}

export function bubblewrapLauncher(program: string, view: ShellView, policy: Policy): Launcher {
  const { settings, paths } = policy;
  const mounts = [...sessionFolderMounts(policy), ...policy.mountsFor(view)]
    .filter(
      ({ path, source = path, link, lower = [] }) => path !== "/" && (link || [source, ...lower].every(existsSync)),
    )
    .sort(byPrecedence);
  const hiddenFolders = mounts
    .filter(({ path, grant, source = path }) => grant === "hidden" && statSync(source).isDirectory())
    .map(({ path }) => path);
  const overlays = view.overlay && prepareOverlays(view.overlay.method, view.overlay.folder, mounts);
  const argumentsFor = (mount: Mount): string[] => {
    const { path, grant, source = path, link } = mount;
    if (link) return ["--symlink", link, path];
    if (grant === "hidden") return hiddenFolders.includes(path) ? ["--tmpfs", path] : ["--ro-bind", "/dev/null", path];
    if (mount.lower && overlays) return overlays.argumentsFor(mount);
    return grant === "write" ? ["--bind", source, path] : ["--ro-bind-try", source, path];
  };

  const command = [
    ...(overlays?.wrapper ?? []),
    ...[program, ...(overlays?.flags ?? []), ...BUBBLEWRAP_BASE, "--info-fd", "4"],
    ...(process.getuid?.() === 0 ? ROOT_CAPABILITIES.flatMap((capability) => ["--cap-add", capability]) : []),
    ...(settings.network && !view.isOffline ? [] : ["--unshare-net"]),
    ...devicesOf(settings).flatMap((device) => ["--dev-bind-try", device, device]),
    // Linux refuses to rename a mount point, even a covered one. The next mounts cover these, so that files can
    // still be renamed into and out of the folders.
    ...pinnedFolders(view, paths.cwd).flatMap((path) => ["--ro-bind-try", path, path]),
    ...mounts.flatMap(argumentsFor),
    ...socketsToClose(policy, mounts).flatMap((path) => argumentsFor({ path, grant: "hidden" })),
    ...hiddenFolders.flatMap((folder) => ["--remount-ro", folder]),
    ...["--chdir", paths.cwd, "--"],
  ];
  return { command, onStarted: overlays?.afterMounting };
}

/** Hides /run/user/<uid>, which holds the login session's bus, keyring and agents, including later ones. */
export function sessionFolderMounts({ paths }: Policy): Mount[] {
  const path = `/run/user/${process.getuid?.()}`;
  // Version managers such as fnm put the PATH's links there.
  const programs: Mount = { path: `${path}/fnm_multishells`, grant: "read" };
  return isWithin(path, paths.cwd) ? [] : [{ path, grant: "hidden" }, programs];
}

/**
 * Sockets must be hidden, because a read-only mount leaves them usable, and tmux's or Docker's runs any command. Those
 * in a hidden or private folder are unreachable already.
 */
function socketsToClose({ settings, paths }: Policy, mounts: Mount[]): string[] {
  const allowed = [paths.scratch, ...settings.read.map((path) => realPathOf(expandHome(path, {})))];
  return findSockets(false).filter((path) => {
    const { grant, source } = mountAt(mounts, path) ?? {};
    return grant !== "hidden" && !source && !allowed.some((folder) => isWithin(folder, path));
  });
}
