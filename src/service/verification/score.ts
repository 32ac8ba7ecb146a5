import { type Score, scoreIn } from "../../core/run/contest.ts";
import type { Verification } from "../../core/run/run.ts";
import { formatList, oneLine } from "../../core/text/text.ts";
import { withLock } from "../../system/locks.ts";
import { readable } from "../../workspace/git/git.ts";
import type { CheckParts, CheckRunner } from "./check-runner.ts";

const OUTPUT_FOLLOWS = "[standard output]";

/** Runs a candidate's `--score` command in a copy of its files, so that what the command writes does not land. */
export async function scoreOf(parts: CheckParts, checks: CheckRunner, command: string): Promise<Score> {
  const { useWorkspace, sandbox, clock, checkingRun } = parts;
  // The worker's leftover processes would use the processor that is being measured.
  await sandbox("stop");
  await useWorkspace((workspace) => workspace.beforeCheck());
  const set = await useWorkspace((workspace) => workspace.changesSoFar());
  const restored = await useWorkspace(async (workspace) => workspace.scorerEditsIn(set));
  // A check gives both streams as one, so the standard output is held back until the end.
  const script = `out=$(\n${command}\n) && code=0 || code=$?\nprintf '\\n${OUTPUT_FOLLOWS}\\n%s\\n' "$out"\nexit $code`;
  clock.pause();
  const results = await inTurn(`score ${command}`, checkingRun.signal, () =>
    checks.inCopy("scored", [script], set, restored),
  );
  const { value, note } = readScore(results?.[0]);
  const putBack =
    restored.length > 0 && `scored without its changes to ${formatList(restored.map(({ path }) => readable(path)))}`;
  return { value, note: [note, putBack].filter(Boolean).join("; ") || undefined };
}

function readScore(result: Verification | undefined): Score {
  if (!result) return { note: "the score command could not be run" };
  const { exitCode, tail } = result;
  if (exitCode === 0) return scoreIn(tail.split(OUTPUT_FOLLOWS).at(-1) ?? "");
  const output = oneLine(tail.replace(OUTPUT_FOLLOWS, "").trim().slice(-300));
  return { note: `the score command failed with exit status ${exitCode}${output && `: ${output}`}` };
}

/** Candidates are scored one at a time, since a score is often a timing. One that is cancelled leaves the queue at once. */
async function inTurn<T>(key: string, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  const [turn, done] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  void withLock(key, () => {
    turn.resolve();
    return done.promise;
  });
  signal.addEventListener("abort", () => turn.resolve());
  try {
    await turn.promise;
    signal.throwIfAborted();
    return await work();
  } finally {
    done.resolve();
  }
}
