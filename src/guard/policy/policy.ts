import { mkdirSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Mount, RunPaths, ShellView } from "../../core/protocol/workspace.ts";
import type { GuardSettings } from "../../core/run/plan.ts";
import { scopeMatcher } from "../../core/run/scope.ts";
import type { Variables } from "../../core/variables.ts";
import { expandHome, homeOf } from "../../system/locations.ts";
import { HomeFolder } from "./home-folder.ts";
import { AGENT_DIR_READABLE, CREDENTIAL_FILE_VARIABLES, CREDENTIALS, PRIVATE_CACHES } from "./known-paths.ts";
import { realPathOf, realPathsSince } from "./real-path.ts";

const STRICTNESS = { write: 0, read: 1, hidden: 2 };

/**
 * What a worker may touch, for its shell and its file tools alike. Everything is readable unless a rule says otherwise.
 * The rule with the longest path decides, and of two for one path the stricter.
 */
export class Policy {
  readonly paths: RunPaths;
  readonly settings: GuardSettings;
  /** The worker's own temp folder. */
  readonly temp: string;
  readonly credentials: string[];
  /** They hold in every workspace. */
  readonly #rules: Mount[];
  /** The file tools' rules for the rest. The shell gets those from its view, in which more can be written and dropped. */
  readonly #toolRules: Mount[];
  readonly #hiddenByUser: string[];
  readonly #openedByUser: string[];
  readonly #env: Variables;
  readonly #isInScope: (path: string) => boolean;

  /** `startedAt` is when the attempt began, by `performance.now()`. */
  constructor(paths: RunPaths, settings: GuardSettings, env: Variables, startedAt = Infinity) {
    this.paths = paths;
    this.settings = settings;
    this.temp = join(paths.scratch, "tmp");
    const { agentDir, scope, cwd, root, scratch } = paths;
    const configured = (names: string[]): string[] => names.map((path) => resolve(cwd, expandHome(path, env)));
    const real = realPathsSince(startedAt);
    const give = (grant: Mount["grant"], all: string[]): Mount[] => all.map((path) => ({ path: real(path), grant }));

    const allowed = give("read", configured(settings.read));
    this.#openedByUser = allowed.map(({ path }) => path);
    this.#env = env;
    this.credentials = credentialsOf(settings, env, cwd, real);
    this.#hiddenByUser = configured(settings.hide);
    this.#rules = [
      ...give("hidden", [
        ...this.credentials,
        ...PRIVATE_CACHES.map((path) => join(homeOf(env), path)),
        agentDir,
        ...paths.hidden,
        ...this.#hiddenByUser,
      ]),
      ...give("write", [this.temp, join(scratch, "pipes"), ...paths.live]),
      ...give("read", [scratch, paths.logs, ...AGENT_DIR_READABLE.map((name) => join(agentDir, name))]),
      ...allowed,
    ];
    // The project may lie in a folder that is hidden or writable, as one in /tmp does.
    const own = [...give("write", ["/tmp"]), ...give("read", [homeOf(env), root, ...paths.protected])];
    this.#toolRules = [...this.#rules, ...own].sort(byPrecedence);
    this.#isInScope = scope ? scopeMatcher(scope) : () => false;
  }

  /** For the file tools. `path` is a real path. */
  grantFor(path: string): Mount["grant"] {
    if (!isWithin(this.temp, path) && this.#mayBeInHome(path) && this.#home.closes(path)) return "hidden";
    const rule = this.#toolRules.findLast((candidate) => isWithin(candidate.path, path));
    const isOnlyOutsideScope = rule?.path === this.paths.root && rule.grant === "read";
    return isOnlyOutsideScope && this.#isInScope(path) ? "write" : (rule?.grant ?? "read");
  }

  /** Whether a write there goes to the real file in every workspace. */
  isLive(path: string): boolean {
    const { root } = this.paths;
    const yieldsToProject = (rule: Mount): boolean => isWithin(rule.path, root) && isWithin(root, path);
    return this.#rules.some((rule) => rule.grant === "write" && isWithin(rule.path, path) && !yieldsToProject(rule));
  }

  /** Whether it can be written, but only where the sandbox has a /tmp of its own. */
  isOnlyPrivate(path: string): boolean {
    return this.grantFor(path) === "write" && !isWithin(this.paths.root, path) && !this.isLive(path);
  }

  isHiddenByUser(path: string): boolean {
    return this.#hiddenByUser.some((hidden) => isWithin(hidden, path));
  }

  isOpenedByUser(path: string): boolean {
    return this.#openedByUser.includes(path);
  }

  hiddenBelow(folder: string): string[] {
    const closed = this.#mayBeInHome(folder) ? this.#home.closed().filter((path) => isWithin(folder, path)) : [];
    return [...this.#ruledOutBelow(folder), ...closed];
  }

  /** Most paths are the project's, and need no look at the home folder. */
  #mayBeInHome(path: string): boolean {
    const { root } = this.paths;
    return !isWithin(root, path) || isWithin(root, realPathOf(homeOf(this.#env)));
  }

  get #home(): HomeFolder {
    return homeFor(this.settings, this.#env, this.paths);
  }

  #ruledOutBelow(folder: string): string[] {
    return this.#rules
      .filter(({ path, grant }) => grant === "hidden" && isWithin(folder, path))
      .map(({ path }) => path);
  }

  /** All that an OS sandbox has to set up, outermost first. What is hidden is hidden wherever else its folder is shown. */
  mountsFor({ mounts, relocated }: ShellView): Mount[] {
    const elsewhere = [
      ...mounts.filter(({ grant, source }) => grant === "read" && source),
      ...(relocated ? [{ path: relocated, source: this.paths.root }] : []),
    ];
    const twins = elsewhere.flatMap(({ path, source = "" }) =>
      this.#ruledOutBelow(source).map(
        (hidden): Mount => ({
          path: join(path, relative(source, hidden)),
          grant: "hidden",
          source: path === relocated ? undefined : hidden,
        }),
      ),
    );
    return [...this.#rules, ...mounts, ...twins].sort(byPrecedence);
  }

  createFolders(): void {
    for (const folder of [this.temp, join(this.paths.scratch, "pipes"), this.paths.logs])
      mkdirSync(folder, { recursive: true, mode: 0o700 });
  }
}

export function byPrecedence(a: Mount, b: Mount): number {
  return a.path.length - b.path.length || STRICTNESS[a.grant] - STRICTNESS[b.grant];
}

/** The files and folders that hold logins, whether they exist or not, less those that the user has opened. */
export function credentialsOf({ read }: GuardSettings, env: Variables, cwd: string, real = realPathOf): string[] {
  const opened = read.map((path) => real(resolve(cwd, expandHome(path, env))));
  return [
    ...CREDENTIALS.map((path) => join(homeOf(env), path)),
    ...CREDENTIAL_FILE_VARIABLES.flatMap((name) => env[name]?.split(":") ?? []),
  ].filter((path) => path.startsWith("/") && (opened.length === 0 || !opened.includes(real(path))));
}

/** The project is open wherever it lies, and so is what the user has named. Pi's folder has rules of its own. */
export function homeFor(
  { read }: GuardSettings,
  env: Variables,
  paths: Pick<RunPaths, "cwd" | "root" | "live" | "agentDir">,
): HomeFolder {
  const { cwd, root, live, agentDir } = paths;
  const named = [agentDir, ...read.map((path) => resolve(cwd, expandHome(path, env)))];
  return new HomeFolder(env, [root, ...live, ...named, ...named.map((path) => realPathOf(path))]);
}
