import { existsSync, readdirSync, statSync } from "node:fs";
import { isWithin } from "../../core/paths.ts";
import { type Mount, mountAt, type ShellView } from "../../core/protocol/workspace.ts";
import { expandHome } from "../../system/locations.ts";
import { byPrecedence, type Policy } from "../policy/policy.ts";
import { realPathOf } from "../policy/real-path.ts";
import { prepareOverlays } from "./overlay.ts";
import { findSockets } from "./sockets.ts";

const GPU_DEVICE = /^(nvidia.*|dri|kfd|dxg)$/;

/** Root keeps the right to work in files of other owners. Mounts are what confine it, and it cannot change those. */
const ROOT_KEEPS = ["CAP_DAC_OVERRIDE", "CAP_CHOWN", "CAP_FOWNER"];

export const BUBBLEWRAP_BASE = [
  ...["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"],
  ...["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL"],
];

export interface Launcher {
  /** What goes in front of a program to confine it. */
  command: string[];
  onStarted?(): void;
}

/** For a sandbox that shows this view. */
export function bubblewrapLauncher(program: string, view: ShellView, policy: Policy): Launcher {
  const { settings, paths } = policy;
  const devices = [
    ...settings.devices,
    ...(settings.gpu
      ? readdirSync("/dev")
          .filter((name) => GPU_DEVICE.test(name))
          .map((name) => `/dev/${name}`)
      : []),
  ];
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
    ...(process.getuid?.() === 0 ? ROOT_KEEPS.flatMap((capability) => ["--cap-add", capability]) : []),
    ...(settings.network && !view.isOffline ? [] : ["--unshare-net"]),
    ...devices.flatMap((device) => ["--dev-bind-try", device, device]),
    ...mounts.flatMap(argumentsFor),
    ...socketsToClose(policy, mounts).flatMap((path) => argumentsFor({ path, grant: "hidden" })),
    ...hiddenFolders.flatMap((folder) => ["--remount-ro", folder]),
    ...["--chdir", paths.cwd, "--"],
  ];
  return { command, onStarted: overlays?.afterMounting };
}

/** Holds the session's bus, keyring and agents, also those that start later. */
function sessionFolderMounts({ paths }: Policy): Mount[] {
  const path = `/run/user/${process.getuid?.()}`;
  // Version managers such as fnm put the PATH's links there.
  const programs: Mount = { path: `${path}/fnm_multishells`, grant: "read" };
  return isWithin(path, paths.cwd) ? [] : [{ path, grant: "hidden" }, programs];
}

/**
 * A read-only mount leaves a socket usable, and tmux's or Docker's would run anything for whoever asks. One in a hidden or
 * private folder leads nowhere as it is.
 */
function socketsToClose({ settings, paths }: Policy, mounts: Mount[]): string[] {
  const allowed = [paths.scratch, ...settings.read.map((path) => realPathOf(expandHome(path, {})))];
  return findSockets(false).filter((path) => {
    const { grant, source } = mountAt(mounts, path) ?? {};
    return grant !== "hidden" && !source && !allowed.some((folder) => isWithin(folder, path));
  });
}
