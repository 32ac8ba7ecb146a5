import { realpathSync } from "node:fs";
import { getPackageDir } from "@earendil-works/pi-coding-agent";
import { isWithin } from "../core/paths.ts";

let wasSignalled = false;

function noteSignal(): void {
  wasSignalled = true;
}

/** Notes termination signals, but only those that Pi listens for: a sole listener would keep the process alive. */
export function watchForSignals(): void {
  for (const signal of ["SIGTERM", "SIGHUP"] as const) {
    process.off(signal, noteSignal);
    if (process.listenerCount(signal) > 0) process.prependOnceListener(signal, noteSignal);
  }
}

/** Tells a shutdown from Esc. Pi aborts its tools in the same way for both, and reports a shutdown only later. */
export function isShuttingDown(mode: string | undefined): boolean {
  return wasSignalled || (mode === "rpc" && process.stdin.readableEnded);
}

/** The path of the running Pi, or undefined inside a program that embeds Pi. */
export function runningPi(): string | undefined {
  if (!/node[^/]*$/.test(process.execPath) && isWithin(getPackageDir(), process.execPath)) return process.execPath;
  try {
    const script = realpathSync(process.argv[1] ?? "");
    return isWithin(realpathSync(getPackageDir()), script) ? script : undefined;
  } catch {
    return undefined;
  }
}
