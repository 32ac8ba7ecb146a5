import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { ROOT } from "./files.ts";

const probe = spawnSync(process.execPath, ["--no-warnings", join(ROOT, "dist/landlock.cjs")], { encoding: "utf8" });

/** This kernel's version of Landlock, or 0. Only a kernel that lacks it skips the tests. Any other fault fails them. */
export const LANDLOCK_ABI = Number(probe.stdout);
export const LACKS_LANDLOCK =
  process.platform !== "linux" || /create_ruleset: E(NOSYS|\w*NOT\w*SUP|PERM)|too old/.test(probe.stderr);
if (LACKS_LANDLOCK) console.warn(`The tests of Landlock are skipped, because this kernel lacks it. ${probe.stderr}`);

/** Builds a program in `folder` that runs a command with namespaces forbidden, as they are in a container. */
export function buildNoNamespaces(folder) {
  const program = join(folder, "no-namespaces");
  execFileSync("cc", ["-o", program, join(import.meta.dirname, "no-namespaces.c")]);
  return program;
}
