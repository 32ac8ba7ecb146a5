import { existsSync, globSync, mkdirSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { Territory } from "../core/host-protocol.ts";
import { expandHome, homeOf, isWithin } from "../core/paths.ts";
import type { GuardSettings } from "../core/plan.ts";
import { describeScope, type Scope, scopeCovers } from "../core/scope.ts";
import type { Variables } from "../core/variables.ts";
import {
  AGENT_DIR_READABLE,
  CREDENTIAL_FILE_VARIABLES,
  CREDENTIALS,
  HOME_CONFIG,
  PACKAGE_CACHES,
  PROJECT_CONFIG,
} from "./places.ts";
import { realPathOf, realPathsSince } from "./real-path.ts";

/** Each file that a glob matches is a mount of its own, and a great many would make the sandbox slow to start. */
const MAX_GLOB_MATCHES = 1000;
const STRICTNESS = { write: 0, read: 1, hidden: 2 };

export interface Rule {
  path: string;
  grant: keyof typeof STRICTNESS;
}

/**
 * What a worker may touch, for its shell and its file tools alike. Everything is readable unless a rule says otherwise.
 * The rule with the longest path decides, and of two for one path the stricter.
 */
export class Policy {
  readonly territory: Territory;
  readonly settings: GuardSettings;
  /** The worker's own temp folder. */
  readonly temp: string;
  readonly #rules: Rule[];
  readonly #scope: Scope | undefined;

  /** `startedAt` is when the attempt began, by `performance.now()`. */
  constructor(territory: Territory, settings: GuardSettings, env: Variables, startedAt = Infinity) {
    this.territory = territory;
    this.settings = settings;
    this.temp = join(territory.scratch, "tmp");
    this.#scope = territory.scope;
    const { agentDir, scope, cwd, workspace } = territory;
    const inHome = (paths: string[]): string[] => paths.map((path) => join(homeOf(env), path));
    const configured = (paths: string[]): string[] => paths.map((path) => resolve(cwd, expandHome(path, env)));
    const real = realPathsSince(startedAt);
    const give = (grant: Rule["grant"], paths: string[]): Rule[] => paths.map((path) => ({ path: real(path), grant }));

    const allowed = give("read", configured(settings.read));
    const credentials = [
      ...inHome(CREDENTIALS),
      ...CREDENTIAL_FILE_VARIABLES.flatMap((name) => env[name]?.split(":") ?? []),
    ];
    const caches = [
      ...inHome(PACKAGE_CACHES),
      ...[env.XDG_CACHE_HOME, env.npm_config_cache].flatMap((path) => path || []),
    ];
    const projectConfig = [...new Set([cwd, workspace])].flatMap((folder) =>
      PROJECT_CONFIG.map((name) => join(folder, name)),
    );
    const closed = [
      ...give(
        "hidden",
        credentials.filter((path) => path.startsWith("/")),
      ).filter(({ path }) => !allowed.some((rule) => rule.path === path)),
      ...give("hidden", [agentDir, ...territory.hidden, ...configured(settings.hide)]),
    ];
    const writable = scope
      ? [...scope.entries.filter(({ glob }) => !glob).map(({ base }) => join(scope.root, base)), ...territory.writable]
      : [];
    // An earlier worker could have left a link there that leads out of the workspace.
    const added = configured(settings.write).filter(
      (path) => !isWithin(workspace, path) || isWithin(workspace, realPathOf(path)),
    );
    const open = [
      ...give("write", [this.temp, join(territory.scratch, "pipes"), ...territory.shared, ...writable]),
      ...give("write", scope ? [...caches, ...added] : []),
      ...give("read", [territory.scratch, ...AGENT_DIR_READABLE.map((name) => join(agentDir, name))]),
      ...give("read", [...(scope ? [...inHome(HOME_CONFIG), ...projectConfig] : []), ...territory.readOnly]),
      ...allowed,
    ];
    // The folder itself may lie in one that is hidden or writable: a worktree does, and so does a project in ~/.cache.
    const own = open.some(({ path }) => path === workspace) ? [] : give("read", [workspace]);
    this.#rules = [...closed, ...open, ...own].sort(byPrecedence);
  }

  /** `path` is a real path. */
  grantFor(path: string): Rule["grant"] {
    const rule = this.#rules.findLast((candidate) => isWithin(candidate.path, path));
    const isOnlyOutsideScope = rule?.path === this.territory.workspace && rule.grant === "read";
    return isOnlyOutsideScope && this.#scope && scopeCovers(this.#scope, path) ? "write" : (rule?.grant ?? "read");
  }

  hiddenBelow(folder: string): string[] {
    return this.#rules
      .filter(({ path, grant }) => grant === "hidden" && isWithin(folder, path))
      .map(({ path }) => path);
  }

  /** The rules for an OS sandbox, which knows no globs: each is replaced by what it matches now. Outermost first. */
  concreteRules(): Rule[] {
    const { root = "", entries = [] } = this.#scope ?? {};
    const matches = entries.flatMap(({ base, glob }) => {
      const found = glob ? globSync(glob, { cwd: join(root, base), exclude: ["**/node_modules/**"] }) : [];
      return found.slice(0, MAX_GLOB_MATCHES).map((path) => realPathOf(join(root, base, path)));
    });
    const writable = matches.filter((path) => this.grantFor(path) === "write");
    return [...this.#rules, ...writable.map((path): Rule => ({ path, grant: "write" }))].sort(byPrecedence);
  }

  /** A sandbox can only open what exists, and a tool cannot create its cache in a home that is read-only. */
  createFolders(env: Variables): void {
    const caches = this.#scope ? PACKAGE_CACHES.map((path) => join(homeOf(env), path)) : [];
    const wanted = [
      ...caches,
      ...(this.#scope ? this.settings.write.map((path) => resolve(this.territory.cwd, expandHome(path, env))) : []),
    ];
    for (const folder of [this.temp, join(this.territory.scratch, "pipes")])
      mkdirSync(folder, { recursive: true, mode: 0o700 });
    for (const folder of wanted.filter((path) => !existsSync(path) && existsSync(dirname(path)))) {
      try {
        mkdirSync(folder);
      } catch {
        // The home is not writable for the user either.
      }
    }
  }

  /** What a refusal tells the worker. */
  get advice(): string {
    const { worktree, workspace } = this.territory;
    if (!this.#scope) return `You are read-only, and may write only in ${this.temp} ($TMPDIR).`;
    const where = describeScope(this.#scope).slice(0, 20).join(", ");
    const isFolder = ({ base, glob }: Scope["entries"][0]): boolean =>
      !glob && statSync(join(this.#scope?.root ?? "", base), { throwIfNoEntry: false })?.isDirectory() === true;
    return [
      worktree ? `You work in the worktree ${workspace}, not in the main checkout.` : "",
      `You may write only ${where} and ${this.temp} ($TMPDIR), and never git's hooks and config or .pi.`,
      this.#scope.entries.every(isFolder) ? "" : "To create or replace one of those files, use the write or edit tool.",
    ]
      .filter(Boolean)
      .join(" ");
  }
}

function byPrecedence(a: Rule, b: Rule): number {
  return a.path.length - b.path.length || STRICTNESS[a.grant] - STRICTNESS[b.grant];
}
