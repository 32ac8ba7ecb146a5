import { readFileSync, statSync } from "node:fs";
import { tryOr } from "../../system/files.ts";
import { CONTROL_SOCKETS, HARMLESS_SOCKET } from "../policy/known-paths.ts";
import { realPathOf } from "../policy/real-path.ts";

/** The real paths of the machine's Unix sockets: either the harmless ones, or all the others. */
export function findSockets(harmless: boolean): string[] {
  const isSocket = (path: string): boolean => tryOr(false, () => statSync(path).isSocket());
  const listening = readFileSync("/proc/net/unix", "utf8").matchAll(/ (\/.*)$/gm);
  return [...new Set([...CONTROL_SOCKETS, ...[...listening].map(([, path = ""]) => path)])]
    .filter((path) => HARMLESS_SOCKET.test(path) === harmless && isSocket(path))
    .map((path) => realPathOf(path));
}
