import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";

const SAMPLE_MS = 250;

/** Shared pages are split among their users (PSS), so that 64 copies of Pi are not each charged for Node. */
function linuxKilobytes(marker: string): number {
  let total = 0;
  for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      if (!readFileSync(`/proc/${pid}/environ`, "latin1").includes(marker)) continue;
      total += Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "latin1"))?.[1] ?? 0);
    } catch {
      // It ended meanwhile, or is another user's.
    }
  }
  return total;
}

/** macOS has no PSS, so this is resident size, which flatters whichever side has fewer processes. */
function macKilobytes(marker: string): number {
  const lines = execFileSync("ps", ["-AEww", "-o", "rss=,command="], { encoding: "utf8", maxBuffer: 1 << 28 }).split(
    "\n",
  );
  return lines.filter((line) => line.includes(marker)).reduce((total, line) => total + Number.parseInt(line, 10), 0);
}

/** The memory of every process whose environment holds `marker`. */
export function megabytesOf(marker: string): number {
  return (process.platform === "linux" ? linuxKilobytes(marker) : macKilobytes(marker)) / 1024;
}

/** Samples until the returned function is called, which gives the peak. `sample` adds one at a moment that matters. */
export function watchMemory(marker: string): { sample(): void; stop(): number } {
  let peak = 0;
  const sample = (): void => {
    peak = Math.max(peak, megabytesOf(marker));
  };
  const timer = setInterval(sample, SAMPLE_MS);
  return {
    sample,
    stop: () => {
      clearInterval(timer);
      return peak;
    },
  };
}
