import { nameOf, namesIn, parentOf, parentsOf, statsOf } from "./files.ts";
import type { RawPath } from "./git/git.ts";

export const DEPENDENCY_FOLDERS = ["node_modules", "bower_components", "vendor", ".venv", "venv"];

/** Caches that are never a project's own files, whether or not git ignores them. */
export const CACHE = /(^|\/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.DS_Store)(\/|$)/;

const anyOf = (...names: string[]): RegExp => new RegExp(`^(${names.join("|")})$`);

/** Folders that only a tool makes. */
const TOOL_FOLDER = anyOf(
  "node_modules|bower_components|\\.?venv|__pycache__|htmlcov|test-results|playwright-report",
  "_build|cmake-build-.+|CMakeFiles|.+\\.egg-info",
  "\\.(tox|nox|hypothesis|eggs|gradle|kotlin|build|dart_tool|terraform|zig-cache|(pytest|mypy|ruff)_cache)",
  "\\.(cache|next|nuxt|turbo|nx|vite|vitest|wireit|astro|angular|parcel-cache|svelte-kit|nyc_output|pnpm-store|yarn)",
);
/** These names are used for source too, so they count only at the top of a project or package. */
const BUILD_FOLDER = anyOf("dist|build|target|obj|coverage|vendor");
const MANIFEST = anyOf(
  "package\\.json|Cargo\\.toml|go\\.mod|pyproject\\.toml|setup\\.(py|cfg)|composer\\.json|Gemfile|mix\\.exs",
  "pom\\.xml|build\\.(gradle(\\.kts)?|sbt)|.+\\.[cf]sproj|pubspec\\.yaml|CMakeLists\\.txt|Makefile|meson\\.build",
);
/** What a compiler leaves in a folder that may also hold other output. */
const COMPILED = /^(lib|es|esm|cjs|umd|out|out-tsc|types)\/.*\.([cm]?js|d\.[cm]?ts|map|css)$/s;
const GENERATED_FILE = anyOf(
  ".*\\.(pyc|o|d|a|so|dylib|class|gcda|gcno|profraw|tsbuildinfo)",
  "\\.(DS_Store|eslintcache|stylelintcache|phpunit\\.result\\.cache|coverage(\\..+)?)",
);

/** Files that mark a folder as an environment or a cache, whatever its name is. */
const MARKERS = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt"];
const CODE =
  /\.([cm]?[jt]sx?|vue|svelte|s?css|py|rb|php|go|rs|java|kts?|scala|swift|c|cc|cpp|h|hpp|cs|exs?|lua|sh|sql)$/;

/** Whether the worker wrote a file by hand, and not through a build. */
export type IsAuthored = (path: RawPath) => boolean;

/** Recognizes the ignored paths that a build or an install can recreate. */
export class GeneratedFiles {
  readonly #roots: string[];
  readonly #marked = new Map<RawPath, boolean>();
  readonly #packages = new Map<RawPath, boolean>([["", true]]);

  /** `roots` are the folders that hold the project's files. */
  constructor(...roots: string[]) {
    this.#roots = roots;
  }

  /** The outermost dependency or build folder that is the path or holds it. Only the part below `top` counts. */
  folderOf(path: RawPath, top: RawPath = "", isFolder = false): RawPath | undefined {
    return foldersBelow(top, path).find(
      (folder) =>
        TOOL_FOLDER.test(nameOf(folder)) ||
        folder.endsWith(".husky/_") ||
        ((folder !== path || isFolder) && this.#isMarked(folder)) ||
        (BUILD_FOLDER.test(nameOf(folder)) && this.#isPackage(parentOf(folder))),
    );
  }

  has(path: RawPath, top: RawPath = ""): boolean {
    const isCompiled = (folder: RawPath): boolean =>
      COMPILED.test(path.slice(folder.length - nameOf(folder).length)) && this.#isPackage(parentOf(folder));
    if (path === top) return false;
    return (
      GENERATED_FILE.test(nameOf(path)) ||
      this.folderOf(path, top) !== undefined ||
      foldersBelow(top, path).some(isCompiled)
    );
  }

  /** Whether an ignored file is source that the worker wrote. A rule such as "build/" often matches too much. */
  isSource(path: RawPath, isAuthored?: IsAuthored): boolean {
    const folder = this.folderOf(path);
    const isMisplaced = !folder && parentsOf(path).some((one) => BUILD_FOLDER.test(nameOf(one)));
    const couldBe = isMisplaced || (CODE.test(path) && (!folder || BUILD_FOLDER.test(nameOf(folder))));
    return couldBe && isAuthored?.(path) === true;
  }

  #isMarked(folder: RawPath): boolean {
    const isMarked =
      this.#marked.get(folder) ??
      this.#roots.some((root) => MARKERS.some((name) => statsOf(root, `${folder}/${name}`)));
    this.#marked.set(folder, isMarked);
    return isMarked;
  }

  #isPackage(folder: RawPath): boolean {
    const isPackage =
      this.#packages.get(folder) ??
      this.#roots.some((root) => namesIn(root, folder).some((name) => MANIFEST.test(name)));
    this.#packages.set(folder, isPackage);
    return isPackage;
  }
}

/** The path and its parents below `top`, outermost first. */
const foldersBelow = (top: RawPath, path: RawPath): RawPath[] =>
  [...parentsOf(path), path].filter((folder) => folder.length > top.length).sort((a, b) => a.length - b.length);

/** Each lock file, with the command that installs what it lists. Cargo and Go fetch what they lack by themselves. */
export const LOCK_FILES: Record<string, string | undefined> = {
  "pnpm-lock.yaml": "pnpm install",
  "yarn.lock": "yarn install",
  "bun.lock": "bun install",
  "package-lock.json": "npm install",
  "uv.lock": "uv sync",
  "poetry.lock": "poetry install",
  "pdm.lock": "pdm install",
  "Pipfile.lock": "pipenv sync",
  "Gemfile.lock": "bundle install",
  "composer.lock": "composer install",
  "Cargo.lock": undefined,
  "go.sum": undefined,
  "go.work.sum": undefined,
};
