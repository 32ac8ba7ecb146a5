import { execFile } from "node:child_process";
import { readdir, readFile } from "node:fs/promises";
import { promisify } from "node:util";

const SAMPLE_MS = 250;

/** Shared pages are split among their users (PSS), so that 64 copies of Pi are not each charged for Node. */
async function linuxKilobytes(marker: string): Promise<number> {
  let total = 0;
  for (const pid of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    try {
      if (!(await readFile(`/proc/${pid}/environ`, "latin1")).includes(marker)) continue;
      total += Number(/^Pss:\s+(\d+)/m.exec(await readFile(`/proc/${pid}/smaps_rollup`, "latin1"))?.[1] ?? 0);
    } catch {
      // The process has exited, or belongs to another user.
    }
  }
  return total;
}

/** macOS has no PSS, so this is resident size, which flatters whichever side has fewer processes. */
async function macKilobytes(marker: string): Promise<number> {
  const { stdout } = await promisify(execFile)("ps", ["-AEww", "-o", "rss=,command="], { maxBuffer: 1 << 28 });
  const lines = stdout.split("\n").filter((line) => line.includes(marker));
  return lines.reduce((total, line) => total + Number.parseInt(line, 10), 0);
}

/** The memory of every process whose environment holds `marker`. It never blocks the scripted model. */
export async function megabytesOf(marker: string): Promise<number> {
  return (await (process.platform === "linux" ? linuxKilobytes(marker) : macKilobytes(marker))) / 1024;
}

/** Samples until the returned function is called, which takes a last sample and gives the peak. */
export function watchMemory(marker: string): () => Promise<number> {
  let peak = 0;
  let isSampling = false;
  const sample = async (): Promise<void> => {
    isSampling = true;
    const megabytes = await megabytesOf(marker);
    peak = Math.max(peak, megabytes);
    isSampling = false;
  };
  const timer = setInterval(() => {
    if (!isSampling) void sample();
  }, SAMPLE_MS);
  return async () => {
    clearInterval(timer);
    await sample();
    return peak;
  };
}
