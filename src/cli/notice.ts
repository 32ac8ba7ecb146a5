import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Variables } from "../core/variables.ts";
import { agentDirOf, NOTICE_FILE } from "../system/locations.ts";
import { warn } from "./output.ts";

/** Shows, once, what the service has left for the user. */
export function showNotice(): void {
  try {
    const path = join(agentDirOf(process.env as Variables, process.cwd()), "deputy", NOTICE_FILE);
    warn([readFileSync(path, "utf8")]);
    rmSync(path);
  } catch {
    // There is no notice.
  }
}
