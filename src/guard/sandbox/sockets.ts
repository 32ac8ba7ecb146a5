import { readFileSync, statSync } from "node:fs";
import { CONTROL_SOCKETS, HARMLESS_SOCKET } from "../policy/known-paths.ts";
import { realPathOf } from "../policy/real-path.ts";

/** The real paths of the machine's sockets: those that stay open to a worker, or the others. */
export function findSockets(harmless: boolean): string[] {
  const listening = readFileSync("/proc/net/unix", "utf8").matchAll(/ (\/.*)$/gm);
  return [...new Set([...CONTROL_SOCKETS, ...[...listening].map(([, path = ""]) => path)])]
    .filter((path) => HARMLESS_SOCKET.test(path) === harmless && isSocket(path))
    .map((path) => realPathOf(path));
}

function isSocket(path: string): boolean {
  try {
    return statSync(path, { throwIfNoEntry: false })?.isSocket() === true;
  } catch {
    return false;
  }
}
