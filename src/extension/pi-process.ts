import { realpathSync } from "node:fs";
import { getPackageDir } from "@earendil-works/pi-coding-agent";
import { isWithin } from "../core/paths.ts";

let wasSignalled = false;

function noteSignal(): void {
  wasSignalled = true;
}

/** A first listener would keep the signal from ending the process, so this one only joins Pi's own. */
export function watchForDeath(): void {
  for (const signal of ["SIGTERM", "SIGHUP"] as const) {
    process.off(signal, noteSignal);
    if (process.listenerCount(signal) > 0) process.prependOnceListener(signal, noteSignal);
  }
}

/** Pi aborts its tools when it is killed or loses its RPC client, just as it does for Esc, and says why only later. */
export function isDying(mode: string | undefined): boolean {
  return wasSignalled || (mode === "rpc" && process.stdin.readableEnded);
}

/** Undefined inside a program that only embeds Pi. */
export function runningPi(): string | undefined {
  if (!/node[^/]*$/.test(process.execPath) && isWithin(getPackageDir(), process.execPath)) return process.execPath;
  try {
    const script = realpathSync(process.argv[1] ?? "");
    return isWithin(realpathSync(getPackageDir()), script) ? script : undefined;
  } catch {
    return undefined;
  }
}
