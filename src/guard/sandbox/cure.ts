import { readFileSync } from "node:fs";
import { tryOr } from "../../system/files.ts";

/** By `ID` or `ID_LIKE` in /etc/os-release. */
const INSTALLERS: [RegExp, string][] = [
  [/debian|ubuntu/, "apt-get install"],
  [/fedora|rhel/, "dnf install"],
  [/suse/, "zypper install"],
  [/arch/, "pacman -S"],
  [/alpine/, "apk add"],
];

/** The files by which container engines are known, and the options that let a container mount a new /proc. */
const ENGINES: [string, string[]][] = [
  ["/run/.containerenv", ["unmask=ALL", "label=disable"]],
  ["/.dockerenv", ["seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"]],
];

const APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns";
const APPARMOR_PROFILE = "bwrap-userns-restrict";

interface Machine {
  hasBubblewrap: boolean;
  isRoot?: boolean;
  platform?: NodeJS.Platform;
  read?(path: string): string | undefined;
}

/** Tells the user how to get a sandbox on this system. It names every step, so that one try is enough. */
export function cureFor({
  hasBubblewrap,
  isRoot = process.getuid?.() === 0,
  platform = process.platform,
  read = (path) => tryOr(undefined, () => readFileSync(path, "utf8")),
}: Machine): string {
  if (platform === "darwin")
    return 'It cannot start inside another sandbox, so run "deputy service stop" and try again in a plain terminal.';
  const run = (...commands: string[]): string =>
    `run "${commands.map((command) => (isRoot ? command : `sudo ${command}`)).join(" && ")}"`;
  const sysctl = (name: string): string | undefined => read(`/proc/sys/${name.replace(".", "/")}`)?.trim();
  const family =
    read("/etc/os-release")
      ?.match(/^ID(_LIKE)?=.*/gm)
      ?.join() ?? "";
  const [, installer] = INSTALLERS.find(([pattern]) => pattern.test(family)) ?? [];
  const [, options] = ENGINES.find(([path]) => read(path) !== undefined) ?? [];
  const isRestricted = !isRoot && sysctl(APPARMOR_SWITCH) === "1";
  const sysctls = [
    sysctl("user.max_user_namespaces") === "0" && "user.max_user_namespaces=15000",
    !isRoot && sysctl("kernel.unprivileged_userns_clone") === "0" && "kernel.unprivileged_userns_clone=1",
    // A profile on the host does not cover a container's bubblewrap.
    isRestricted && options && `${APPARMOR_SWITCH}=0`,
  ].filter(Boolean);
  // As root, bubblewrap makes no user namespace, and so needs the capabilities themselves.
  const capabilities = isRoot ? " --cap-add SYS_ADMIN --cap-add NET_ADMIN" : "";
  const loadProfile = run(
    "apt-get install apparmor-profiles",
    `install -m 644 /usr/share/apparmor/extra-profiles/${APPARMOR_PROFILE} /etc/apparmor.d`,
    `apparmor_parser -r /etc/apparmor.d/${APPARMOR_PROFILE}`,
  );
  const steps = [
    !hasBubblewrap && (installer ? run(`${installer} bubblewrap`) : "install the package bubblewrap"),
    options && `start the container with "${options.map((one) => `--security-opt ${one}`).join(" ")}${capabilities}"`,
    isRestricted && !options && loadProfile,
    sysctls.length > 0 && `${run(`sysctl -w ${sysctls.join(" ")}`)}${options ? " on its host" : ""}`,
  ].filter(Boolean);
  return `To get one, ${steps.join(", and ") || "allow bubblewrap to make user namespaces and to mount /proc"}.`;
}
