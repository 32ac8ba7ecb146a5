import { chmodSync, closeSync, openSync, writeSync } from "node:fs";
import { devNull } from "node:os";
import { json } from "node:stream/consumers";
import { clusterPlugin } from "./cluster/plugin.ts";
import { messageOf } from "./core/errors.ts";
import { limitLog } from "./service/cleanup/expiry.ts";
import { takeLock } from "./service/process-lock.ts";
import { type Handover, startService } from "./service/service.ts";
import { SERVICE_READY, SERVICE_TAKEN } from "./system/launch.ts";
import { openStatePaths } from "./system/locations.ts";

/** Tells whoever started this process how it went. That one may be gone by now. */
function report(outcome: string): void {
  try {
    writeSync(1, outcome);
  } catch {
    console.error(outcome);
  }
  closeSync(1);
  // Node never closes a socket that gets this number, and its client would wait for ever.
  openSync(devNull, "w");
}

async function main(agentDir: string): Promise<void> {
  process.title = "deputy service";
  const paths = openStatePaths(agentDir);
  const handover = (await json(process.stdin).catch(() => ({}))) as Handover;
  const lock = takeLock(paths.state);
  if (!lock) return report(SERVICE_TAKEN);
  chmodSync(paths.state, 0o700);
  limitLog(paths.log);
  // The log shares a disk with everything else, and failing to write it must not end the service.
  process.stderr.on("error", () => {});
  await startService(paths, lock.release, handover, (services) => [clusterPlugin(services)]);
  report(SERVICE_READY);
}

main(process.argv[2] ?? "").catch((error) => {
  console.error(error);
  report(`The service could not start: ${messageOf(error)}`);
  process.exit(1);
});
