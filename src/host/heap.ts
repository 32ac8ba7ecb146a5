import { setFlagsFromString } from "node:v8";

/**
 * On a machine with plenty of memory V8 lets garbage grow to several times the live heap, which took a host with 43 MB
 * of live data past 600 MB. With these it levels off near 230 MB at the same speed.
 */
export function keepHeapSmall(): void {
  // Pi's standalone binary runs on Bun, which has no V8.
  if (!process.versions.bun) setFlagsFromString("--heap-growing-percent=50 --semi-space-growth-factor=1");
}
