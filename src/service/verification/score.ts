import { type Score, scoreIn } from "../../core/run/contest.ts";
import type { Verification } from "../../core/run/run.ts";
import { formatList, oneLine } from "../../core/text/text.ts";
import { withLock } from "../../system/locks.ts";
import { readable } from "../../workspace/git/git.ts";
import type { CheckParts, CheckRunner } from "./check-runner.ts";

const OUTPUT_FOLLOWS = "[standard output]";

/** Runs a candidate's `--score` command in a copy of its files, so that what the command writes does not land. */
export async function scoreOf(parts: CheckParts, checks: CheckRunner, command: string): Promise<Score> {
  const { useWorkspace, sandbox, clock, checkingRun, record } = parts;
  // The worker's leftover processes would use the processor that is being measured.
  await sandbox("stop");
  await useWorkspace((workspace) => workspace.beforeCheck());
  const set = await useWorkspace((workspace) => workspace.changesSoFar());
  const restored = await useWorkspace(async (workspace) => workspace.scorerEditsIn(set));
  const script = scriptFor(command, record.worktree?.base ?? "HEAD");
  clock.pause();
  const results = await inTurn(`score ${command}`, checkingRun.signal, () =>
    checks.inCopy("scored", [script], set, restored),
  );
  const { value, note } = readScore(results?.[0]);
  const putBack =
    restored.length > 0 && `scored without its changes to ${formatList(restored.map(({ path }) => readable(path)))}`;
  return { value, note: [note, putBack].filter(Boolean).join("; ") || undefined };
}

/**
 * With git reset to the base, `git diff HEAD` shows the whole work, whatever the worker committed. A check gives only the
 * end of both streams as one, so the lines of the standard output that may hold the score are printed last.
 */
const scriptFor = (command: string, base: string): string => `
{ git reset -q ${base} && git add --intent-to-add --all :/; } >/dev/null 2>&1 || true
deputy_out=$(mktemp "$TMPDIR/score.XXXXXX")
(
${command}
) >"$deputy_out" && code=0 || code=$?
printf '\\n${OUTPUT_FOLLOWS}\\n'
if [ $code = 0 ]; then grep -aiE '[0-9]|nan|inf' "$deputy_out" || true; else cat "$deputy_out"; fi
exit $code`;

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
