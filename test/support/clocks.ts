import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { launchService } from "../../src/system/launch.ts";
import { openStatePaths } from "../../src/system/locations.ts";
import { currentRelease } from "../../src/system/release.ts";
import { scratchFolder } from "./files.ts";
import { createWorld } from "./world.ts";

/** A world whose service and hosts take their wall clock and their monotonic clock from a file. */
export async function withClocks(script, options) {
  const folder = scratchFolder("/var/tmp");
  const [file, hook, node] = ["offsets", "hook.cjs", "node"].map((name) => join(folder, name));
  const set = (wall, monotonic = 0) => {
    writeFileSync(`${file}.new`, JSON.stringify({ wall, monotonic }));
    renameSync(`${file}.new`, file);
  };
  set(0);
  writeFileSync(
    hook,
    `const offsets = () => JSON.parse(require("fs").readFileSync(${JSON.stringify(file)}, "utf8"));
    const [wall, monotonic] = [Date.now, performance.now.bind(performance)];
    Date.now = () => wall() + offsets().wall;
    performance.now = () => monotonic() + offsets().monotonic;`,
  );
  const world = await createWorld(script, { ...options, env: { NODE_OPTIONS: `--require ${hook}` } });
  // A service takes nothing from its caller's environment, so it is started here.
  writeFileSync(node, `#!/bin/sh\nexec '${process.execPath}' --require ${hook} "$@"\n`, { mode: 0o755 });
  const startService = () => launchService({ ...currentRelease(), node }, openStatePaths(world.agentDir));
  await startService();
  return { ...world, set, startService };
}
