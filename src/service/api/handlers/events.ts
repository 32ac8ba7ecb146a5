import { createReadStream, statSync } from "node:fs";
import { createInterface } from "node:readline";
import type { EventsParams } from "../../../core/protocol/api.ts";
import type { Runs } from "../../runs/runs.ts";

/**
 * A run's event lines, read from its file, so that a slow reader costs no memory and holds up nobody.
 * Following ends when the run does.
 */
export async function* eventLines(
  runs: Runs,
  id: string,
  { after, follow }: EventsParams,
  signal: AbortSignal,
): AsyncGenerator<string> {
  const path = runs.folderOf(id).events;
  const size = (): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;
  const hasEnded = (): boolean => runs.hasEnded(id);

  for (let offset = 0; !signal.aborted; ) {
    const isLast = !follow || hasEnded();
    const end = size();
    if (end > offset) {
      const input = createReadStream(path, { start: offset, end: end - 1, signal });
      for await (const line of createInterface({ input, crlfDelay: Infinity })) {
        if (Number(/^\{"seq":(\d+)/.exec(line)?.[1]) > after) yield `${line}\n`;
      }
    }
    offset = end;
    if (isLast) return;
    await runs.until(id, () => hasEnded() || size() > offset, signal);
  }
}
