import { setFlagsFromString } from "node:v8";

/** On a machine with plenty of memory, V8 would let garbage grow to several times the live heap. */
export function keepHeapSmall(): void {
  // Pi's standalone binary runs on Bun, which has no V8.
  if (!process.versions.bun) setFlagsFromString("--heap-growing-percent=50");
}
