import { performance } from "node:perf_hooks";
import type { HostLoad } from "../core/protocol/host.ts";

const WINDOW_MS = 2000;
const SATURATED = 0.85;

/**
 * Reports the host's load while it has runs, and once more when it has none. A short burst does not count as
 * saturation: another host takes longer to start than the burst lasts.
 */
export function watchLoad(report: (load: HostLoad) => void): (busy: boolean) => void {
  let timer: NodeJS.Timeout | undefined;
  const send = (saturated: boolean): void =>
    report({ type: "load", saturated, megabytes: process.memoryUsage.rss() / 2 ** 20 });

  return (busy) => {
    if (!busy) {
      clearInterval(timer);
      timer = undefined;
      send(false);
    } else if (!timer) {
      let since = performance.eventLoopUtilization();
      let wasFull = false;
      timer = setInterval(() => {
        const isFull = performance.eventLoopUtilization(since).utilization > SATURATED;
        send(isFull && wasFull);
        wasFull = isFull;
        since = performance.eventLoopUtilization();
      }, WINDOW_MS);
    }
  };
}
