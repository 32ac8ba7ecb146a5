import { mkdirSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Mount, RunPaths, ShellView } from "../../core/protocol/workspace.ts";
import type { GuardSettings } from "../../core/run/plan.ts";
import { scopeMatcher } from "../../core/run/scope.ts";
import type { Variables } from "../../core/variables.ts";
import { expandHome, homeOf } from "../../system/locations.ts";
import { HomeFolder } from "./home-folder.ts";
import {
  AGENT_DIR_READABLE,
  CREDENTIAL_FILE_VARIABLES,
  CREDENTIALS,
  CREDENTIALS_IN_FOLDERS,
  PRIVATE_CACHES,
} from "./known-paths.ts";
import { realPathOf, realPathsSince } from "./real-path.ts";

const STRICTNESS = { write: 0, read: 1, hidden: 2 };

const resolveAll = (paths: string[], cwd: string, env: Variables): string[] =>
  paths.map((path) => resolve(cwd, expandHome(path, env)));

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
  readonly openedByUser: string[];
  /** The rules that apply in every kind of workspace. */
  readonly #rules: Mount[];
  /** `#rules` plus the rules for file tools only. The shell gets its extra rules from its view. */
  readonly #toolRules: Mount[];
  readonly #hiddenByUser: string[];
  readonly #env: Variables;
  readonly #isInScope: (path: string) => boolean;

  /** `startedAt` is when the attempt began, by `performance.now()`. */
  constructor(paths: RunPaths, settings: GuardSettings, env: Variables, startedAt = Infinity) {
    this.paths = paths;
    this.settings = settings;
    this.temp = join(paths.scratch, "tmp");
    const { agentDir, scope, cwd, root, scratch } = paths;
    const real = realPathsSince(startedAt);
    const rulesFor = (grant: Mount["grant"], all: string[]): Mount[] =>
      all.map((path) => ({ path: real(path), grant }));

    const allowed = rulesFor("read", resolveAll(settings.read, cwd, env));
    this.openedByUser = allowed.map(({ path }) => path);
    this.#env = env;
    this.credentials = credentialsOf(settings, env, cwd, real);
    this.#hiddenByUser = resolveAll(settings.hide, cwd, env);
    this.#rules = [
      ...rulesFor("hidden", [
        ...this.credentials,
        ...PRIVATE_CACHES.map((path) => join(homeOf(env), path)),
        agentDir,
        ...paths.hidden,
        ...this.#hiddenByUser,
      ]),
      ...rulesFor("write", [this.temp, join(scratch, "pipes"), ...paths.live]),
      ...rulesFor("read", [scratch, paths.logs, ...AGENT_DIR_READABLE.map((name) => join(agentDir, name))]),
      ...allowed,
    ];
    // The project may lie in a folder that is hidden or writable, as one in /tmp does.
    const own = [...rulesFor("write", ["/tmp"]), ...rulesFor("read", [homeOf(env), root, ...paths.protected])];
    this.#toolRules = [...this.#rules, ...own].sort(byPrecedence);
    this.#isInScope = scope ? scopeMatcher(scope) : () => false;
  }

  /** What the file tools may do with a real path. */
  grantFor(path: string): Mount["grant"] {
    if (!isWithin(this.temp, path) && this.#mayBeInHome(path) && this.#home.isClosed(path)) return "hidden";
    const rule = this.#toolRules.findLast((candidate) => isWithin(candidate.path, path));
    const isOnlyOutsideScope = rule?.path === this.paths.root && rule.grant === "read";
    return isOnlyOutsideScope && this.#isInScope(path) ? "write" : (rule?.grant ?? "read");
  }

  /** Whether a write to the path reaches the real file, whatever the kind of workspace. */
  isLive(path: string): boolean {
    const { root } = this.paths;
    const yieldsToProject = (rule: Mount): boolean => isWithin(rule.path, root) && isWithin(root, path);
    return this.#rules.some((rule) => rule.grant === "write" && isWithin(rule.path, path) && !yieldsToProject(rule));
  }

  /** Whether the path is writable only in a sandbox that has its own /tmp. */
  isOnlyPrivate(path: string): boolean {
    return this.grantFor(path) === "write" && !isWithin(this.paths.root, path) && !this.isLive(path);
  }

  isHiddenByUser(path: string): boolean {
    return this.#hiddenByUser.some((hidden) => isWithin(hidden, path));
  }

  isOpenedByUser(path: string): boolean {
    return this.openedByUser.includes(path);
  }

  hiddenBelow(folder: string): string[] {
    const closed = this.#mayBeInHome(folder) ? this.#home.closed().filter((path) => isWithin(folder, path)) : [];
    return [...this.#hiddenByRulesBelow(folder), ...closed];
  }

  /** A shortcut: most paths are in the project, and need no scan of the home folder. */
  #mayBeInHome(path: string): boolean {
    const { root } = this.paths;
    return !isWithin(root, path) || isWithin(root, realPathOf(homeOf(this.#env)));
  }

  get #home(): HomeFolder {
    return homeFolderFor(this.settings, this.#env, this.paths);
  }

  #hiddenByRulesBelow(folder: string): string[] {
    return this.#rules
      .filter(({ path, grant }) => grant === "hidden" && isWithin(folder, path))
      .map(({ path }) => path);
  }

  /** The mounts for an OS sandbox, outermost first. A hidden path is also hidden in every alias of its folder. */
  mountsFor({ mounts, relocated }: ShellView): Mount[] {
    const aliases = [
      ...mounts.filter(({ grant, source }) => grant === "read" && source),
      ...(relocated ? [{ path: relocated, source: this.paths.root }] : []),
    ];
    const hiddenAliases = aliases.flatMap(({ path, source = "" }) =>
      this.#hiddenByRulesBelow(source).map(
        (hidden): Mount => ({
          path: join(path, relative(source, hidden)),
          grant: "hidden",
          source: path === relocated ? undefined : hidden,
        }),
      ),
    );
    return [...this.#rules, ...mounts, ...hiddenAliases].sort(byPrecedence);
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
  const opened = resolveAll(read, cwd, env).map((path) => real(path));
  return [
    ...CREDENTIALS.map((path) => join(homeOf(env), path)),
    ...Object.entries(CREDENTIALS_IN_FOLDERS).flatMap(([name, files]) =>
      files.map((file) => join(env[name] || ".", file)),
    ),
    ...CREDENTIAL_FILE_VARIABLES.flatMap((name) => env[name]?.split(":") ?? []),
  ].filter((path) => path.startsWith("/") && (opened.length === 0 || !opened.includes(real(path))));
}

/** The home folder with the project and `sandbox.read` opened. Pi's agent folder is left to the policy's rules. */
export function homeFolderFor(
  { read }: GuardSettings,
  env: Variables,
  paths: Pick<RunPaths, "cwd" | "root" | "live" | "agentDir">,
): HomeFolder {
  const { cwd, root, live, agentDir } = paths;
  const named = [agentDir, ...resolveAll(read, cwd, env)];
  return new HomeFolder(env, [root, ...live, ...named, ...named.map((path) => realPathOf(path))]);
}
