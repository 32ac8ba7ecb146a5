import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { delimiter, join, relative } from "node:path";
import { MASKS_FILE, type RunPaths } from "../../core/protocol/workspace.ts";
import { shellQuote } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { findProgram, USUAL_PATH } from "../../system/programs.ts";
import { namesIn } from "../../workspace/files.ts";

/*
 * This script replaces each git hook, and then calls the user's. It unstages changes outside the run's folder for the
 * length of a commit. `--no-verify` skips that, so prepare-commit-msg refuses a commit that holds them, or a mask.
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

/*
 * This script is the shell's `git`. It hides the guard from queries, because tools such as pre-commit ask git where to
 * install hooks. It also confines a `git add -A` without paths to the run's folder, unless there are conflicts to resolve.
 */
const WRAPPER = `#!/bin/sh
at= verb=$1
[ "$1" != -C ] || at=$2 verb=$3
case $verb in
  config | rev-parse) [ "$(printenv GIT_CONFIG_VALUE_$count)" != "$folder/config" ] || export GIT_CONFIG_VALUE_$count=/dev/null ;;
  add | stage)
    all= paths=
    for word; do
      case $word in -A | --all | -u | --update) all=1 ;; --pathspec-from-file*) paths=1 ;; -* | "$verb" | "$at") ;; *) paths=1 ;; esac
    done
    [ -z "$top" ] || [ -z "$all" ] || [ -n "$paths" ] || [ "$("$git" -C "\${at:-.}" config core.hooksPath)" != "$folder" ] ||
      [ -n "$("$git" -C "\${at:-.}" ls-files -u -- :/)" ] || set -- "$@" ":(top,literal)$top" ;;
esac
exec "$git" "$@"
`;
/** Hooks that exist at the start are covered too. These are the ones that a worker is likely to install later. */
const USUAL_HOOKS = [
  "pre-commit",
  "prepare-commit-msg",
  "commit-msg",
  "post-commit",
  "pre-push",
  "post-checkout",
  "post-merge",
];

export interface Guarded {
  /** The git folder as the shell sees it, and the user's hooks. */
  gitDir: string;
  hooks: string;
  /** The absolute paths that the run may commit, if that is only a part of the project. */
  own?: string[];
}

/** The variables that install the guard. It covers one repository, and not those that the worker's tests create. */
export function commitGuardVariables(
  { scratch, root }: RunPaths,
  env: Variables,
  { gitDir, hooks, own = [] }: Guarded,
): Variables {
  const folder = join(scratch, "hooks");
  const config = join(folder, "config");
  const count = Number(env.GIT_CONFIG_COUNT) || 0;
  if (!existsSync(config)) {
    const excluded = own.map((path) => shellQuote(`:(top,exclude,literal)${relative(root, path)}`)).join(" ");
    const git = findProgram("git", env.PATH, root) ?? "/usr/bin/git";
    const settings = Object.entries({
      own: excluded,
      top: own[0] ? relative(root, own[0]) : "",
      masks: join(scratch, MASKS_FILE),
      count: `${count}`,
      folder,
      git,
    });
    const head = `\n${settings.map(([name, value]) => `${name}=${shellQuote(value)}`).join(" ")}\n`;
    const install = (name: string, script: string): void =>
      writeFileSync(
        join(folder, name),
        script.replace("\n", () => head),
        { mode: 0o700 },
      );
    mkdirSync(join(folder, "bin"), { recursive: true, mode: 0o700 });
    for (const name of [...USUAL_HOOKS, ...namesIn(hooks, "").filter((one) => !one.includes(".") && one !== "bin")])
      install(name, HOOK);
    install("bin/git", WRAPPER);
    writeFileSync(config, `[core]\nhooksPath = ${JSON.stringify(folder)}\n`);
  }
  return {
    PATH: [join(folder, "bin"), env.PATH ?? USUAL_PATH].join(delimiter),
    ...includingConfig(config, gitDir, env),
  };
}

/** The variables to add to `env`, so that git reads one more config file in one repository. */
export function includingConfig(config: string, gitDir: string, env: Variables): Variables {
  const count = Number(env.GIT_CONFIG_COUNT) || 0;
  return {
    GIT_CONFIG_COUNT: String(count + 1),
    [`GIT_CONFIG_KEY_${count}`]: `includeIf.gitdir:${gitDir.replace(/[\\*?[]/g, "\\$&")}.path`,
    [`GIT_CONFIG_VALUE_${count}`]: config,
  };
}
