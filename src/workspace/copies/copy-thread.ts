// A thread that copies the entries that it is given, and answers with their stamps.
import { parentPort, workerData } from "node:worker_threads";
import { copyEntry, type Stamps } from "./copy-entry.ts";

async function copyAll({ root, target, paths }: { root: string; target: string; paths: string[] }): Promise<void> {
  const stamps: (Stamps | undefined)[] = [];
  for (const path of paths) stamps.push(await copyEntry(root, target, path));
  parentPort?.postMessage(stamps);
}

void copyAll(workerData);
