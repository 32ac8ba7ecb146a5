import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { MASKS_FILE, type RunPaths } from "../../core/protocol/workspace.ts";
import type { Variables } from "../../core/variables.ts";
import { namesIn } from "../../workspace/files.ts";

/*
 * Stands in for each of the user's hooks, and calls it. Changes outside the run's folder are set aside for the length of a
 * commit. `--no-verify` skips that but not prepare-commit-msg, which refuses the commit if it holds them, or a mask.
 */
const HOOK = String.raw`#!/bin/sh
aside=$TMPDIR/.staged-by-others
is_own_commit() {
  for state in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD rebase-merge rebase-apply; do
    [ ! -e "$(git rev-parse --git-path $state)" ] || return 1
  done
}
others() { [ -n "$own" ] && is_own_commit && eval "git diff --cached --no-renames $* -- :/ $own"; }
put_back() { [ ! -s "$aside" ] || git apply --cached --whitespace=nowarn "$aside"; rm -f "$aside"; }
name=$(basename "$0")
case $name in
  pre-commit)
    (unset GIT_INDEX_FILE; others --binary --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/) > "$aside"
    [ -z "$(others --name-only)" ] || eval "git reset --quiet -- :/ $own" ;;
  prepare-commit-msg)
    names=$(others --name-only)
    [ -z "$names" ] || { printf '%s\n' "These are outside your folder, and not yours to commit:" "$names" "Commit only your own, with: git commit -- ." >&2; exit 1; }
    if [ -s "$masks" ] && git diff --cached -U0 --no-color --no-ext-diff | grep '^+' | grep -qF -f "$masks"; then
      echo "This commit holds masks that only stand for secrets. Leave those files out of it." >&2; exit 1
    fi ;;
  post-commit) (unset GIT_INDEX_FILE; put_back) ;;
esac
hook=$(GIT_CONFIG_COUNT=$count git rev-parse --git-path hooks)/$name
[ ! -x "$hook" ] || "$hook" "$@" || { status=$?; [ "$name" != pre-commit ] || put_back; exit $status; }
`;
const OWN_HOOKS = ["pre-commit", "prepare-commit-msg", "post-commit"];

const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;

export interface Guarded {
  /** The git folder as the shell sees it, and the user's hooks. */
  gitDir: string;
  hooks: string;
  /** If only a part of the project is the run's to commit: its absolute paths. */
  own?: string[];
}

/** The variables that have git guard the worker's commits in one repository, and in no other that its tests may make. */
export function commitGuardVariables(
  { scratch, root }: RunPaths,
  env: Variables,
  { gitDir, hooks, own = [] }: Guarded,
): Variables {
  const folder = join(scratch, "hooks");
  const config = join(folder, "config");
  const count = Number(env.GIT_CONFIG_COUNT) || 0;
  if (!existsSync(config)) {
    const excluded = own.map((path) => quoted(`:(top,exclude,literal)${relative(root, path)}`)).join(" ");
    const settings = `own=${quoted(excluded)} masks=${quoted(join(scratch, MASKS_FILE))} count=${count}`;
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    for (const name of [...OWN_HOOKS, ...namesIn(hooks, "").filter((one) => !one.includes("."))])
      writeFileSync(
        join(folder, name),
        HOOK.replace("\n", () => `\n${settings}\n`),
        { mode: 0o700 },
      );
    writeFileSync(config, `[core]\nhooksPath = ${JSON.stringify(folder)}\n`);
  }
  return {
    GIT_CONFIG_COUNT: String(count + 1),
    [`GIT_CONFIG_KEY_${count}`]: `includeIf.gitdir:${gitDir.replace(/[\\*?[]/g, "\\$&")}.path`,
    [`GIT_CONFIG_VALUE_${count}`]: config,
  };
}
