import { expect, test } from "vitest";
import { cureFor } from "../../src/guard/sandbox/cure.ts";

const RESTRICTED = { "/proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n" };
const cure = (files, machine = {}) =>
  cureFor({ hasBubblewrap: true, isRoot: false, platform: "linux", read: (path) => files[path], ...machine });

test.each([
  ['ID=linuxmint\nID_LIKE="ubuntu debian"', 'run "sudo apt-get install bubblewrap"'],
  ['ID="rocky"\nID_LIKE="rhel centos fedora"', 'run "sudo dnf install bubblewrap"'],
  ['ID="opensuse-tumbleweed"', 'run "sudo zypper install bubblewrap"'],
  ["ID=manjaro\nID_LIKE=arch", 'run "sudo pacman -S bubblewrap"'],
  ["ID=alpine", 'run "sudo apk add bubblewrap"'],
  ['ID=nixos\nSUPPORT_URL="https://search.example"', "install the package bubblewrap"],
])("the package is installed in the way of the distribution: %j", (release, step) => {
  expect(cure({ "/etc/os-release": release }, { hasBubblewrap: false })).toBe(`To get one, ${step}.`);
});

test("a fresh Ubuntu is told of the package and the AppArmor profile at once", () => {
  expect(cure({ ...RESTRICTED, "/etc/os-release": "ID=ubuntu" }, { hasBubblewrap: false })).toMatch(
    /install bubblewrap", and run "sudo apt-get install apparmor-profiles && sudo install .* && sudo apparmor_parser -r \/etc\/apparmor.d\/bwrap-userns-restrict"\.$/,
  );
});

test("a container is told its engine's options, and what to change on its host", () => {
  expect(cure({ "/run/.containerenv": "" })).toBe(
    'To get one, start the container with "--security-opt unmask=ALL --security-opt label=disable".',
  );
  const docker = { ...RESTRICTED, "/.dockerenv": "" };
  expect(cure(docker)).toMatch(/systempaths=unconfined", and run "sudo sysctl -w \S+_userns=0" on its host\.$/);
  expect(cure(docker, { isRoot: true })).toMatch(/=unconfined --cap-add SYS_ADMIN --cap-add NET_ADMIN"\.$/);
});

test("a kernel that forbids user namespaces is told its setting, and other systems get general advice", () => {
  expect(cure({ "/proc/sys/user/max_user_namespaces": "0\n" }, { isRoot: true })).toContain(
    'run "sysctl -w user.max_user_namespaces=15000"',
  );
  expect(cure({ "/proc/sys/kernel/unprivileged_userns_clone": "0\n" })).toContain("unprivileged_userns_clone=1");
  expect(cure({})).toContain("allow bubblewrap to make user namespaces");
  expect(cure({}, { platform: "darwin" })).toContain("inside another sandbox");
});
