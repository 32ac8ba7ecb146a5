import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { scratchFolder } from "./files.ts";

const isMac = process.platform === "darwin";

/** Whether the tests can have folders that behave as APFS does. On Linux they have to mount them. */
export const HAS_MAC_FOLDERS =
  isMac || (process.getuid() === 0 && ["/dev/fuse", "/dev/loop-control"].every(existsSync));

async function mounted(mount) {
  const top = scratchFolder("/var/tmp");
  if (isMac) return top;
  const [source, folder] = ["source", "mount"].map((name) => join(top, name));
  mkdirSync(folder);
  await mount(source, folder);
  onTestFinished(() => execFileSync("umount", ["--lazy", folder]));
  return folder;
}

/** A folder that ignores the case and the Unicode form of names. */
export const looseFolder = () =>
  mounted(async (source, folder) => {
    mkdirSync(source);
    const args = [join(import.meta.dirname, "loose-names.py"), source, folder];
    const server = spawn("/usr/bin/python3", args, { stdio: ["ignore", "pipe", "inherit"] });
    onTestFinished(() => server.kill("SIGKILL"));
    await once(server.stdout, "data");
  });

/** A folder in which files can be cloned. */
export const cloningFolder = () =>
  mounted((image, folder) =>
    execFileSync("sh", ["-ec", 'truncate -s 320M "$0"; mkfs.xfs -q "$0"; mount -o loop "$0" "$1"', image, folder]),
  );
