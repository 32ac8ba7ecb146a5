import { performance } from "node:perf_hooks";

const WINDOW_MS = 2000;
const SATURATED = 0.85;

/**
 * Reports whether this host's one thread is full. It samples only while the host has runs, and a short burst does not
 * count: another host takes longer to start than the burst lasts.
 */
export function watchLoad(report: (saturated: boolean) => void): (busy: boolean) => void {
  let timer: NodeJS.Timeout | undefined;
  let saturated = false;
  const set = (value: boolean): void => {
    if (value !== saturated) report(value);
    saturated = value;
  };

  return (busy) => {
    if (!busy) {
      clearInterval(timer);
      timer = undefined;
      set(false);
    } else if (!timer) {
      let since = performance.eventLoopUtilization();
      timer = setInterval(() => {
        set(performance.eventLoopUtilization(since).utilization > SATURATED);
        since = performance.eventLoopUtilization();
      }, WINDOW_MS);
    }
  };
}
