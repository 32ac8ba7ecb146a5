import { readFileSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { isWithin } from "../../../core/paths.ts";
import { tryOr } from "../../../system/files.ts";
import {
  type Difference,
  isLink,
  modeOf,
  type Version,
  type VersionStore,
} from "../../../workspace/changes/versions.ts";
import { gitFolderOf } from "../../../workspace/files.ts";
import { type Git, readable } from "../../../workspace/git/git.ts";
import { withTempFolder } from "../../../workspace/git/trees.ts";

/** What may stay of a change to a protected file, and the names of those parts. */
export interface Harmless {
  version: Version;
  names: string[];
}

/** Git's settings that name no program, file or address. Any tool can add keys, so an unknown one is not trusted. */
const PLAIN_KEY = new RegExp(
  `^(${[
    "(color|advice|rerere|status|column)\\..+",
    "user\\.(name|email)",
    "branch\\..+\\.(merge|rebase|description|[\\w-]+-merge-base|github-pr-[\\w-]+)",
    "remote\\..+\\.(tagopt|prune|gh-resolved)",
    "submodule\\.(.+\\.)?active",
    "core\\.(repositoryformatversion|filemode|logallrefupdates|ignorecase|symlinks|autocrlf|eol|quotepath)",
    "pull\\.(rebase|ff)|push\\.(default|autosetupremote|followtags)|fetch\\.prune|rebase\\.auto(stash|squash)",
    "merge\\.(ff|conflictstyle)|diff\\.(algorithm|renames)|init\\.defaultbranch|lfs\\.(repositoryformatversion|.+\\.access)",
  ].join("|")})$`,
);
/** Claude Code's settings that grant nothing. */
const PLAIN_CLAUDE_KEYS = ["model", "outputStyle", "language", "effortLevel", "alwaysThinkingEnabled"];

/** Judges a change in a git folder, from the saved version to the present one. `git` runs at the top of the project. */
export async function harmlessInGit(change: Difference, store: VersionStore, git: Git): Promise<Harmless> {
  const { path, from, to } = change;
  const nothing = { version: from, names: [] };
  if (!to || isLink(from) || isLink(to)) return nothing;
  if (/\/(hooks\/[^/]+\.sample|info\/exclude)$/.test(path)) return { version: to, names: [] };
  const isConfig = /(?<!\/hooks)\/config$/.test(path);
  return isConfig ? await harmlessSettingsOf(change, store, git).catch(() => nothing) : nothing;
}

/** Judges a change to the config that agents load from the project at `root`. */
export function harmlessInProject({ path, from, to }: Difference, store: VersionStore, root: string): Harmless {
  const file = `/${relative(root, `/${readable(path)}`)}`;
  const nothing = { version: from, names: [] };
  const isNewlyExecutable = (modeOf(to) & ~modeOf(from) & 0o111) !== 0;
  if (!file.includes("/.claude/") || !to || isLink(from) || isNewlyExecutable || isLink(to)) return nothing;
  const [before, after] = [from, to].map((one) => powersIn(file, one && readFileSync(store.fileOf(one), "utf8")));
  return after !== undefined && after === before ? { version: to, names: [file.slice(1)] } : nothing;
}

/** The parts of a file in `.claude` that can run a command or grant a tool. Undefined if any part can. */
function powersIn(file: string, text: string | undefined): string | undefined {
  const isPowerful = ([key]: [string, unknown]): boolean => !PLAIN_CLAUDE_KEYS.includes(key);
  if (/\/settings(\.local)?\.json$/.test(file))
    return tryOr(undefined, () => JSON.stringify(Object.entries(JSON.parse(text ?? "{}")).filter(isPowerful)));
  // A new agent has every tool, unless it says otherwise.
  if (!file.endsWith(".md") || (text === undefined && file.includes("/agents/"))) return undefined;
  // This takes all up to the last rule, because readers differ on where a header ends.
  const header = /^---.*^---/ms.exec(text ?? "")?.[0] ?? "";
  return /!`|```!/.test(text ?? "") ? text : header;
}

/** The saved config, with those of its changed settings that are harmless. */
async function harmlessSettingsOf({ path, from, to }: Difference, store: VersionStore, git: Git): Promise<Harmless> {
  const settingsIn = async (version: Version): Promise<Map<string, string[]>> => {
    const entries = version ? await git.list(["config", "--file", store.fileOf(version), "--list", "-z"]) : [];
    return Map.groupBy(entries.map(readable), (entry) => entry.split("\n")[0] ?? "");
  };
  const [before, after] = [await settingsIn(from), await settingsIn(to)];
  const valuesOf = (key: string): string[] =>
    after.get(key)?.map((entry) => (entry === key ? "true" : entry.slice(key.length + 1))) ?? [];
  const isHarmless = (key: string, value?: string): boolean => {
    // A new address redirects nothing, but "program::address" runs a program.
    if (/^(remote|submodule)\..+\.url$/.test(key)) return !value || (!before.has(key) && !/^-|^[\w+.-]+::/.test(value));
    if (/^branch\..+\.(push)?remote$/.test(key)) return !value || value === "." || after.has(`remote.${value}.url`);
    if (/^remote\..+\.fetch$/.test(key)) return !value || value.includes(":refs/remotes/");
    if (key === "core.bare") return value === "false";
    if (key !== "core.worktree") return PLAIN_KEY.test(key);
    const folder = resolve(dirname(`/${readable(path)}`), value ?? git.cwd);
    return path.includes("/modules/") && isWithin(git.cwd, folder) && !gitFolderOf(folder);
  };
  const changed = [...new Set([...before.keys(), ...after.keys()])].filter(
    (key) => JSON.stringify(before.get(key)) !== JSON.stringify(after.get(key)),
  );
  // Git leaves this key alone, so the whole file has been overwritten.
  if (from && changed.includes("core.repositoryformatversion")) return { version: from, names: [] };
  const kept = changed.filter((key) =>
    after.has(key) ? valuesOf(key).every((value) => isHarmless(key, value)) : isHarmless(key),
  );
  // A new git folder's own settings are not worth a mention.
  const names = from ? kept : [];
  if (kept.length === changed.length) return { version: to, names };
  return await withTempFolder(async (folder) => {
    const file = `${folder}/config`;
    if (from) await store.write(from, Buffer.from(file));
    for (const key of kept) {
      await git.maybe(["config", "--file", file, "--unset-all", "--", key]);
      for (const value of valuesOf(key)) await git.bytes(["config", "--file", file, "--add", "--", key, value]);
    }
    return { version: await store.add(folder, "config"), names };
  });
}
