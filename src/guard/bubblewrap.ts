import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expandHome, isWithin } from "../core/paths.ts";
import { CONTROL_SOCKETS, HARMLESS_SOCKET, PROJECT_CONFIG } from "./places.ts";
import type { Policy, Rule } from "./policy.ts";
import { realPathOf } from "./real-path.ts";

const GPU_DEVICE = /^(nvidia.*|dri|kfd|dxg)$/;

/** Root keeps the right to work in files of other owners. Mounts are what confine it, and it cannot change those. */
const ROOT_KEEPS = ["CAP_DAC_OVERRIDE", "CAP_CHOWN", "CAP_FOWNER"];

export const BUBBLEWRAP_BASE = [
  ...["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"],
  ...["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL"],
];

export function bubblewrapArguments(policy: Policy): string[] {
  const { settings, territory } = policy;
  const devices = [
    ...settings.devices,
    ...(settings.gpu
      ? readdirSync("/dev")
          .filter((name) => GPU_DEVICE.test(name))
          .map((name) => `/dev/${name}`)
      : []),
  ];
  const rules = [...sessionFolderRules(policy), ...policy.concreteRules()].filter(
    ({ path }) => path !== "/" && existsSync(path),
  );
  const hiddenFolders = rules
    .filter(({ path, grant }) => grant === "hidden" && statSync(path).isDirectory())
    .map(({ path }) => path);
  const mountOf = ({ path, grant }: Rule): string[] => {
    if (grant !== "hidden") return [grant === "write" ? "--bind" : "--ro-bind", path, path];
    return hiddenFolders.includes(path) ? ["--tmpfs", path] : ["--ro-bind", "/dev/null", path];
  };
  const sockets = socketsToClose(policy).filter((path) => !hiddenFolders.some((folder) => isWithin(folder, path)));

  return [
    ...BUBBLEWRAP_BASE,
    ...(process.getuid?.() === 0 ? ROOT_KEEPS.flatMap((capability) => ["--cap-add", capability]) : []),
    ...(settings.network ? [] : ["--unshare-net"]),
    ...devices.flatMap((device) => ["--dev-bind-try", device, device]),
    ...rules.flatMap(mountOf),
    ...ignoringProjectConfig(policy),
    ...sockets.flatMap((path) => mountOf({ path, grant: "hidden" })),
    ...hiddenFolders.flatMap((folder) => ["--remount-ro", folder]),
    ...["--chdir", territory.cwd],
  ];
}

/** `git stash -u` and `git clean` stop halfway at a file that they cannot remove, so to the worker's git these are ignored. */
function ignoringProjectConfig({ territory: { gitExclude, scratch } }: Policy): string[] {
  if (!gitExclude || !existsSync(gitExclude)) return [];
  const copy = join(scratch, "exclude");
  writeFileSync(copy, [readFileSync(gitExclude), ...PROJECT_CONFIG.map((name) => `**/${name}`), ""].join("\n"));
  return ["--ro-bind", copy, realPathOf(gitExclude)];
}

/** Holds the session's bus, keyring and agents, also those that start later. */
function sessionFolderRules({ territory }: Policy): Rule[] {
  const path = `/run/user/${process.getuid?.()}`;
  // Version managers such as fnm put the PATH's links there.
  const programs = existsSync(`${path}/fnm_multishells`)
    ? [{ path: `${path}/fnm_multishells`, grant: "read" as const }]
    : [];
  return isWithin(path, territory.cwd) ? [] : [{ path, grant: "hidden" }, ...programs];
}

/** A read-only mount leaves a socket usable, and tmux's or Docker's would run anything for whoever asks. */
function socketsToClose(policy: Policy): string[] {
  const listening = readFileSync("/proc/net/unix", "utf8").matchAll(/ (\/.*)$/gm);
  const allowed = policy.settings.read.map((path) => realPathOf(expandHome(path, {})));
  const paths = new Set([...CONTROL_SOCKETS, ...[...listening].map(([, path = ""]) => path)]);
  return [...paths]
    .filter(
      (path) =>
        !HARMLESS_SOCKET.test(path) && existsSync(path) && statSync(path, { throwIfNoEntry: false })?.isSocket(),
    )
    .map((path) => realPathOf(path))
    .filter((path) => !allowed.some((folder) => isWithin(folder, path)) && !isWithin(policy.territory.scratch, path));
}
