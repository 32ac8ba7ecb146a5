import { existsSync, readdirSync } from "node:fs";
import { basename, delimiter, dirname, join, relative } from "node:path";
import { ancestors, isWithin } from "../../core/paths.ts";
import type { Variables } from "../../core/variables.ts";
import { tryOr } from "../../system/files.ts";
import { homeOf } from "../../system/locations.ts";
import { APPLICATION_DATA, OPEN_IN_HOME, PACKAGE_CACHES, TOOL_FOLDERS, TOOL_VARIABLE } from "./known-paths.ts";
import { realPathOf } from "./real-path.ts";

/** The folders beside `bin` that a program needs. The rest of its folder stays closed, as it may hold a login. */
const TOOLCHAIN_PARTS = [
  "lib",
  "lib64",
  "libexec",
  "include",
  "share",
  "versions",
  "installs",
  "node_modules",
  "pyvenv.cfg",
];
/** Folders that all applications share, which no variable opens as a whole. */
const SHARED_FOLDERS = [".config", ".local", ".local/share", ".local/state", "Library", "Library/Application Support"];
const FRESH_MS = 1000;

let cache = { key: "", at: 0, paths: [] as string[] };

/** A home folder, in which hidden files and application data are closed unless builds need them. */
export class HomeFolder {
  readonly #path: string;
  readonly #open: string[];

  /** `opened` lists more paths to open. A path that contains the whole home folder is ignored. */
  constructor(env: Variables, opened: string[]) {
    const home = realPathOf(homeOf(env));
    const named = Object.entries(env).filter(
      ([name]) => TOOL_VARIABLE.test(name) || (name in TOOL_FOLDERS && !/^XDG_(?!CACHE)/.test(name)),
    );
    const key = JSON.stringify([home, named]);
    if (cache.key !== key || performance.now() - cache.at > FRESH_MS)
      cache = { key, at: performance.now(), paths: pathsNeededByBuilds(home, Object.fromEntries(named)) };
    this.#path = home;
    this.#open = [...cache.paths, ...opened].filter((path) => path !== home && isWithin(home, path));
  }

  /** `path` is a real path. */
  isClosed(path: string): boolean {
    if (!isWithin(this.#path, path)) return false;
    const [top = ""] = relative(this.#path, path).split("/");
    const isPrivate = top.startsWith(".") || APPLICATION_DATA.includes(top);
    return isPrivate && !this.#open.some((open) => isWithin(open, path) || isWithin(path, open));
  }

  /** The outermost files and folders that are closed now. */
  closed(): string[] {
    const open = new Set(this.#open);
    const above = new Set([this.#path, ...this.#open.flatMap((path) => ancestors(dirname(path)))]);
    const closedIn = (folder: string): string[] =>
      tryOr([], () => readdirSync(folder)).flatMap((name) => {
        const path = join(folder, name);
        if (open.has(path) || (folder === this.#path && !name.startsWith(".") && !APPLICATION_DATA.includes(name)))
          return [];
        return above.has(path) ? (realPathOf(path) === path ? closedIn(path) : []) : [path];
      });
    return closedIn(this.#path);
  }
}

/** Includes both a link and its target, because dotfile managers install config as links. */
function pathsNeededByBuilds(home: string, variables: Variables): string[] {
  const present = new Set(tryOr([], () => readdirSync(home)));
  const listed = [...OPEN_IN_HOME, ...PACKAGE_CACHES].filter((path) => present.has(path.split("/")[0] ?? ""));
  const gitFiles = [...present].filter((name) =>
    /^\.git(config|ignore|attributes|message|-?(hooks|templates?))/.test(name),
  );
  const named = Object.values(variables).flatMap((value) => value.split(delimiter));
  const programs = (variables.PATH ?? "").split(delimiter).filter((folder) => isWithin(home, folder));
  const linked = programs.flatMap((folder) =>
    tryOr([], () => readdirSync(folder, { withFileTypes: true })).flatMap((entry) =>
      entry.isSymbolicLink() ? realPathOf(join(folder, entry.name)) : [],
    ),
  );
  const toolchains = [...new Set([...programs, ...linked.map(dirname)])]
    .filter((folder) => /^(s?bin|shims)$/.test(basename(folder)))
    .flatMap((folder) => [folder, ...TOOLCHAIN_PARTS.map((name) => join(dirname(folder), name))]);
  const paths = [...[...listed, ...gitFiles].map((path) => join(home, path)), ...named, ...linked, ...toolchains];
  return [
    ...new Set(
      paths.filter((path) => path.startsWith("/") && existsSync(path)).flatMap((path) => [path, realPathOf(path)]),
    ),
  ].filter((path) => !SHARED_FOLDERS.includes(relative(home, path)));
}
