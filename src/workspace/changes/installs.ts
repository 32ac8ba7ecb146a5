import { existsSync, readFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { ancestors, isWithin } from "../../core/paths.ts";
import { shellQuote } from "../../core/text/text.ts";
import { LOCK_FILES } from "../generated.ts";
import { type RawPath, rawOf, readable } from "../git/git.ts";
import { type ChangeSet, differencesOf } from "./change-set.ts";
import type { Version, VersionStore } from "./versions.ts";

interface Manifest {
  name: RegExp;
  /** Extracts the part of the manifest that lists dependencies. */
  dependencies(text: string): string;
  /** Lock files that select another installer than `defaultCommand`. */
  locks: string[];
  defaultCommand(path: string): string;
}

export interface Install {
  command: string;
  /** The folder of its manifest. */
  cwd: string;
}

const linesLike = (pattern: RegExp) => (text: string) => text.match(pattern)?.sort().join("\n") ?? "";

const MANIFESTS: Manifest[] = [
  {
    name: /^package\.json$/,
    dependencies: linesLike(/"(\w*[dD]ependencies|overrides|resolutions)"\s*:\s*\{[^}]*\}/g),
    locks: ["pnpm-lock.yaml", "yarn.lock", "bun.lock"],
    defaultCommand: () => "npm install",
  },
  {
    name: /^(pyproject\.toml|setup\.py|setup\.cfg)$/,
    dependencies: linesLike(
      /^\s*(\w*dependencies|install_requires|dev|tests?)\s*=\s*\[(\[[^\]]*\]|[^\]])*\]|^.*([<>~=!]=|"\^)\s*\d.*$/gm,
    ),
    locks: ["uv.lock", "poetry.lock", "pdm.lock"],
    defaultCommand: () => "pip install -e .",
  },
  {
    name: /^requirements.*\.txt$/,
    dependencies: linesLike(/^[^#\s].*$/gm),
    locks: [],
    defaultCommand: (path) => `pip install -r ${path}`,
  },
  { name: /^Gemfile$/, dependencies: linesLike(/^\s*gem .*$/gm), locks: [], defaultCommand: () => "bundle install" },
  {
    name: /^\.gitmodules$/,
    dependencies: linesLike(/^\s*url.*$/gm),
    locks: [],
    defaultCommand: () => "git submodule update --init",
  },
];

/** The commands that bring the checkout's dependencies in line with a change set. */
export const installsFor = (set: ChangeSet, store: VersionStore): string[] => [
  ...new Set(installStepsFor(set, store).map(({ command }) => command)),
];

/** The same, each with its folder. */
export function installStepsFor(set: ChangeSet, store: VersionStore): Install[] {
  const textOf = (version: Version): string => (version ? readFileSync(store.fileOf(version), "utf8") : "");
  return differencesOf(set).flatMap(({ path: raw, from, to }) => {
    const path = readable(raw);
    const manifest = MANIFESTS.find(({ name }) => name.test(basename(path)));
    if (!to || (manifest && manifest.dependencies(textOf(from)) === manifest.dependencies(textOf(to)))) return [];
    const folder = dirname(join(set.root, path));
    const locks = manifest
      ? ancestors(folder).flatMap((one) => manifest.locks.filter((name) => existsSync(join(one, name))))
      : [basename(path)];
    const [lock = ""] = locks;
    const command = (Object.hasOwn(LOCK_FILES, lock) && LOCK_FILES[lock]) || manifest?.defaultCommand(path);
    if (!command) return [];
    const cwd = command.endsWith(path) ? set.root : folder;
    return { command: command.replace(/^pip\b/, () => pipFor(folder, cwd, set.root)), cwd };
  });
}

/** The project's own environment is seldom the active one. Its `pip` script may name another copy's interpreter. */
function pipFor(folder: string, cwd: string, root: string): string {
  const bin = foldersUp(folder, root)
    .flatMap((one) => [".venv", "venv"].map((name) => join(one, name, "bin")))
    .find((one) => existsSync(join(one, "pip")));
  return bin ? `${shellQuote(relative(cwd, join(bin, "python")))} -m pip` : "pip";
}

const foldersUp = (folder: string, root: string): string[] => ancestors(folder).filter((one) => isWithin(root, one));

/** The lock files that these installs may write, relative to `root`. */
export function lockFilesOf(installs: Install[], root: string): RawPath[] {
  const folders = new Set(installs.flatMap(({ cwd }) => foldersUp(cwd, root)));
  const paths = [...folders].flatMap((folder) => Object.keys(LOCK_FILES).map((name) => join(folder, name)));
  return paths.map((path) => rawOf(relative(root, path)));
}
