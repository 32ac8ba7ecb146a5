import { existsSync, mkdtempSync, readFileSync, realpathSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, relative, resolve } from "node:path";
import type { Submission } from "../core/api.ts";
import { DeputyError } from "../core/errors.ts";
import { isWithin } from "../core/paths.ts";
import type { Input } from "../core/plan.ts";
import { type Original, rewritten } from "../core/rewrite.ts";
import type { Verdict } from "../core/run.ts";
import { decodeText } from "../core/text.ts";
import { isEnvFile } from "../guard/secrets.ts";
import { privateRepository } from "../workspace/checkpoint.ts";
import { type Git, rawOf } from "../workspace/git.ts";
import type { Difference } from "../workspace/trees.ts";
import type { Ledger } from "./ledger.ts";
import type { RunRecord } from "./record.ts";

/** No model writes more than this in one reply. */
const MAX_REWRITE_BYTES = 1024 * 1024;
const NEED_A_WORKSPACE = ["verify", "worktree", "base", "files", "schema", "packet", "escalate"] as const;

/** Gives the file's real path, relative to `cwd`. */
export function readForRewrite(submission: Submission, name: string, cwd: string): { path: string; inputs: Input[] } {
  const clash = submission.tools?.length ? "tools" : NEED_A_WORKSPACE.find((key) => submission[key]);
  if (clash) throw new DeputyError(`A rewrite has no tools and writes nothing, so it cannot take --${clash}.`);
  const stats = statSync(resolve(cwd, name), { throwIfNoEntry: false });
  if (!stats?.isFile()) throw new DeputyError(`${name} is not a file.`);
  const real = realpathSync.native(resolve(cwd, name));
  if (!isWithin(cwd, real)) throw new DeputyError(`${name} is outside ${cwd}. Choose another folder.`);
  if (stats.size > MAX_REWRITE_BYTES) throw new DeputyError(`${name} is above the 1 MB that a rewrite can hold.`);
  if (isEnvFile(basename(real))) throw new DeputyError(`${name} holds secrets, and a rewrite sends the whole file.`);
  const bytes = readFileSync(real);
  if (bytes.includes(0)) throw new DeputyError(`${name} is binary or UTF-16, and only UTF-8 text can be rewritten.`);
  const path = relative(cwd, real);
  const text = decodeText(bytes, name).replaceAll("\r\n", "\n");
  return {
    path,
    inputs: [{ path, text }, { original: { text: bytes.toString(), executable: (stats.mode & 0o100) !== 0 } }],
  };
}

function originalOf({ store }: Ledger, id: string): Original {
  return (store.attachments(id).find((input) => "original" in input) as { original: Original }).original;
}

function rewriteOf(
  ledger: Ledger,
  { id, progress, plan }: RunRecord,
): Original & { result: ReturnType<typeof rewritten> } {
  const original = originalOf(ledger, id);
  return { ...original, result: rewritten(original.text, progress.answers.at(-1) ?? "", plan.rewrite) };
}

/** Whether its file has changed since it was read, and before its rewrite was applied. */
export function isOvertaken(ledger: Ledger, record: RunRecord): boolean {
  const { rewrite, cwd } = record.plan;
  if (rewrite === undefined || record.applied || record.status.state !== "ended") return false;
  return (
    !existsSync(join(cwd, rewrite)) || readFileSync(join(cwd, rewrite), "utf8") !== originalOf(ledger, record.id).text
  );
}

/** A whole answer is not yet a whole file. */
export function judgeRewrite(ledger: Ledger, record: RunRecord, verdict: Verdict): Verdict {
  const path = record.plan.rewrite;
  if (path === undefined || verdict.outcome !== "done") return verdict;
  const { text, result } = rewriteOf(ledger, record);
  record.changed = "text" in result && result.text !== text ? [{ path, status: "modified" }] : [];
  return "text" in result ? verdict : { outcome: "failed", endReason: "bad-rewrite", error: result.fault };
}

/** Lends a repository that holds both versions of each file. One for a whole batch is far quicker than one for each run. */
export async function withRewrites<T>(
  ledger: Ledger,
  runs: RunRecord[],
  work: (git: Git, changes: Difference[]) => Promise<T>,
): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), "deputy-rewrites-"));
  try {
    const git = privateRepository(join(folder, "git"), runs[0]?.plan.cwd ?? folder, runs[0]?.gitEnv ?? {});
    const files = runs.map((record) => {
      const { id, plan } = record;
      const { text, executable, result } = rewriteOf(ledger, record);
      const sides = [text, "text" in result ? result.text : text].map((content, side) => {
        writeFileSync(join(folder, `${id}.${side}`), content);
        return `${join(folder, `${id}.${side}`)}\n`;
      });
      return { path: rawOf(plan.rewrite ?? ""), mode: executable ? "100755" : "100644", sides };
    });
    const listing = Buffer.from(files.flatMap(({ sides }) => sides).join(""));
    const ids = (await git.text(["hash-object", "-w", "--no-filters", "--stdin-paths"], listing)).split("\n");
    return await work(
      git,
      files.map(({ path, mode }, n) => ({ path, from: `${mode} ${ids[2 * n]}`, to: `${mode} ${ids[2 * n + 1]}` })),
    );
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
