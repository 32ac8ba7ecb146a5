import { hash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, dirname, join, resolve } from "node:path";
import { isTrusted } from "../../config/trust.ts";
import { DeputyError } from "../../core/errors.ts";
import { ancestors, isWithin } from "../../core/paths.ts";
import type { Caller } from "../../core/protocol/api.ts";
import type { Plan } from "../../core/run/plan.ts";
import { selectsAny } from "../../core/run/plan.ts";
import { PI_PACKAGE } from "../../core/semver.ts";
import { isIncidental, looksSecret, pick, type Variables } from "../../core/variables.ts";
import { readPiJson, stampOf } from "../../system/files.ts";
import { expandHome, packageRoot, projectOf, type StatePaths } from "../../system/locations.ts";
import { programIn } from "../../system/programs.ts";

/** Pi reads these variables only when it makes a request, so a host cannot learn of them by watching its own start. */
const SHAPES_REQUESTS =
  /^(PI|NODE|SSL|AWS|AZURE|GOOGLE|GCLOUD|CLOUDFLARE|ANTHROPIC|OPENAI)_|_(PROXY|BASE_URL)$|^HOME$/i;

/** What a host must be, to serve a run. */
export interface HostNeeds {
  /** The key is equal for runs that may share a host, unless they differ in a variable that the host turns out to read. */
  key: string;
  pi: string;
  cwd: string;
  runFolder: string;
  /** The other folders whose guards count. Pi reads only the set-up in `cwd` by itself. */
  outerFolders: string[];
  trusted: boolean;
  env: Variables;
}

export function hostNeedsOf(
  paths: StatePaths,
  caller: Caller,
  plan: Pick<Plan, "cwd" | "ownProcess" | "offline"> & Partial<Pick<Plan, "skills" | "trust">>,
): HostNeeds {
  const pi = findPi(caller);
  const env = plan.offline ? { ...caller.env, PI_OFFLINE: "1" } : caller.env;
  // A project's own Pi settings and extensions can add providers, so such a project gets a Pi started inside it.
  const trusts = (folder: string): boolean => isTrusted(folder, paths.agentDir, plan.trust ?? caller.trust);
  const projects = foldersAround(plan.cwd, caller.cwd)
    .map((folder) => ({ folder, stamp: setupStampOf(join(folder, ".pi")) }))
    .filter(({ folder, stamp }) => stamp.length > 0 && trusts(folder));
  const [nearest, ...outer] = projects;
  const outerFolders = outer.map(({ folder }) => folder);
  const trusted = nearest !== undefined || ((plan.ownProcess || selectsAny(plan.skills ?? [])) && trusts(plan.cwd));
  const cwd = nearest?.folder ?? (trusted ? plan.cwd : paths.state);

  const models = readPiJson(join(paths.agentDir, "models.json")) ?? {};
  const values = stringsIn(models);
  const named = new Set(values.flatMap((value) => value.match(/(?<=\$\{?)\w+/g) ?? []));
  // A header or a key that comes from a command may depend on any variable.
  const runsCommands = values.some((value) => value.startsWith("!"));
  const credentials = pick(
    env,
    (name, value) =>
      !isIncidental(name) &&
      (runsCommands || looksSecret(name, value) || SHAPES_REQUESTS.test(name) || named.has(name)),
  );
  delete credentials.PI_CODING_AGENT_DIR;
  // Tokens are refreshed in place and Pi reads them again by itself, so only which logins there are matters.
  const logins = Object.keys(readPiJson(join(paths.agentDir, "auth.json")) ?? {});
  const setup = [setupStampOf(paths.agentDir), projects, models, logins];
  const key = hash(
    "sha256",
    JSON.stringify([pi, stampOf(pi), cwd, trusted, Object.entries(credentials).sort(), setup]),
  );
  return { key, pi, cwd, runFolder: plan.cwd, outerFolders, trusted, env };
}

/** From the run's folder up to its project's root, and the caller's own, unless that is in another project. */
function foldersAround(cwd: string, callerCwd: string): string[] {
  const root = projectOf(cwd);
  const isRelated = isWithin(root, callerCwd) || isWithin(callerCwd, root);
  return [
    ...new Set([...ancestors(cwd).filter((folder) => isWithin(root, folder)), ...(isRelated ? [callerCwd] : [])]),
  ];
}

function stringsIn(value: unknown): string[] {
  if (typeof value === "object" && value !== null) return Object.values(value).flatMap(stringsIn);
  return typeof value === "string" ? [value] : [];
}

/** A stamp of the settings and extensions in a Pi config folder. A host reads those only once, so a change needs a new host. */
function setupStampOf(folder: string): string[] {
  const extensions = join(folder, "extensions");
  const names = stampOf(extensions) === "" ? [] : readdirSync(extensions);
  const files = names.flatMap((name) =>
    [name, `${name}/index.ts`, `${name}/index.js`].map((file) => join(extensions, file)),
  );
  return [join(folder, "settings.json"), ...files].map(stampOf).filter((stamp) => stamp !== "");
}

function findPi({ env, cwd, pi }: Caller): string {
  const onPath = (command: string): string | undefined => programIn(env.PATH?.split(delimiter) ?? [], command);
  if (env.DEPUTY_PI) {
    const named = expandHome(env.DEPUTY_PI, env);
    const path = named.includes("/") ? resolve(cwd, named) : onPath(named);
    if (path && existsSync(path)) return path;
    throw new DeputyError(`DEPUTY_PI is "${env.DEPUTY_PI}", but there is no Pi there. Correct it or unset it.`);
  }
  const found = pi ?? onPath("pi") ?? piBesideDeputy();
  if (found) return resolve(cwd, found);
  throw new DeputyError(`Pi is not installed. Run "npm install -g ${PI_PACKAGE}", or set DEPUTY_PI to where it is.`);
}

function piBesideDeputy(): string | undefined {
  const folders = createRequire(join(packageRoot(), "package.json")).resolve.paths(PI_PACKAGE) ?? [];
  const manifest = folders.map((folder) => join(folder, PI_PACKAGE, "package.json")).find((path) => existsSync(path));
  return manifest && join(dirname(manifest), JSON.parse(readFileSync(manifest, "utf8")).bin.pi);
}
