/** What an install makes. */
export const DEPENDENCY_FOLDERS = ["node_modules", "bower_components", "vendor", ".venv", "venv"];

/** Caches that are never a project's own files, whether or not git ignores them. */
export const CACHE = /(^|\/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.DS_Store)(\/|$)/;

const GENERATED_FOLDERS = [
  ...DEPENDENCY_FOLDERS.map((name) => name.replace(".", "\\.")),
  ...[
    "dist",
    "_?build",
    "target",
    "obj",
    "coverage",
    "htmlcov",
    "test-results",
    "playwright-report",
    "cmake-build-[^/]+",
    "CMakeFiles",
  ],
  ...["[^/]+\\.egg-info", "\\.(tox|nox|hypothesis|eggs|gradle|kotlin|build|dart_tool|terraform|zig-cache|husky/_)"],
  "\\.(cache|next|nuxt|turbo|nx|vite|vitest|wireit|astro|angular|parcel-cache|svelte-kit|nyc_output|pnpm-store|yarn)",
];
const GENERATED_FILES = [
  "[^/]*\\.(pyc|o|d|a|so|dylib|class|gcda|gcno|profraw|tsbuildinfo)",
  "\\.(eslintcache|stylelintcache|phpunit\\.result\\.cache|coverage(\\.[^/]+)?)",
];
const GENERATED = new RegExp(`(^|/)((${GENERATED_FOLDERS.join("|")})(/|$)|(${GENERATED_FILES.join("|")})$)`);

/** For a path that git ignores: whether a build or an install makes it again. */
export const isGenerated = (path: string): boolean => GENERATED.test(path) || CACHE.test(path);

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
