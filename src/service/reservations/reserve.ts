import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { loadConfig } from "../../config/config.ts";
import { type ConfigPaths, configPathsOf } from "../../config/config-paths.ts";
import { guardSettingsOf } from "../../config/guard-settings.ts";
import { howToTrust } from "../../config/trust.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, Reservation, ReserveSettings } from "../../core/protocol/api.ts";
import { looksSecret, pick, type Variables } from "../../core/variables.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { readSmallFile } from "../../system/files.ts";
import { projectOf, type StatePaths } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { deleteBranch, type Worktree } from "../../workspace/git/branch.ts";
import type { Repository } from "../../workspace/git/git.ts";
import { requireGit } from "../../workspace/git/version.ts";
import type { Resources } from "../resources.ts";
import { nameKey } from "../runs/names.ts";
import type { StoredReservation } from "../store/settings.ts";
import { Isolation } from "./isolation.ts";
import { RunWorktree } from "./run-worktree.ts";

/** Enough for git to find itself and the user's config, long after the caller has gone. */
export function gitEnvOf({ env }: Caller): Variables {
  return pick(env, (name) => /^(PATH|HOME|XDG_CONFIG_HOME|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM))$/.test(name));
}

export async function planWorktree(
  { paths, workspaces }: Pick<Resources, "paths" | "workspaces">,
  id: string,
  cwd: string,
  env: Variables,
): Promise<Worktree> {
  const repository = await workspaces.repositoryOf(cwd, env);
  if (!repository)
    throw new DeputyError(
      `A worktree or a remote run needs a git repository, and ${cwd} is in none. Run "git init", or work in place.`,
    );
  return worktreeFor(paths, id, repository);
}

export function worktreeFor({ state }: StatePaths, id: string, repository: Repository): Worktree {
  return { repository, path: join(state, "worktrees", id), branch: `deputy/${id}` };
}

/** All of it or none: the reservation is stored last, and what was made for it is removed if anything fails. */
export function createReservation(
  parts: Pick<Resources, "paths" | "runs" | "workspaces" | "settings">,
  caller: Caller,
  key: string,
  name: string,
  settings: ReserveSettings,
): Promise<Reservation> {
  const { paths, runs, workspaces, settings: stored } = parts;
  const origin = projectOf(caller.cwd);
  return withLock(nameKey(origin, name), async () => {
    const earlier = stored.get("reservation", nameKey(origin, name));
    if (earlier?.key === key) return viewOf(earlier);
    if (earlier ?? runs.store.idByName(name, origin))
      throw new DeputyError(`The name "${name}" is taken. Choose another, or run "deputy clean ${name}".`);
    const where = configPathsOf(paths.agentDir, caller, settings.cwd);
    const { cwd } = where;
    const id = runs.newId();
    const gitEnv = gitEnvOf(caller);
    await requireGit(cwd, gitEnv);
    const worktree = { ...(await planWorktree(parts, id, cwd, gitEnv)), reserved: true };
    const { note, log, variables } = filesAndVariablesOf(where, { id, name }, settings, join(paths.state, "notes", id));
    const loaded = loadConfig(where);
    const plan = { cwd, guard: guardSettingsOf(loaded, false).guard, workspace: loaded.config.workspace };
    const files = new RunWorktree(workspaces, { id, name, gitEnv, worktree });
    try {
      const copying = await new Isolation(workspaces, plan, worktree.repository.root, caller.env).copying();
      await files.fixBase(settings.base, copying);
      await files.create(copying);
      files.markCreated();
      for (const path of [note, log]) {
        mkdirSync(dirname(path), { recursive: true });
        writeFileSync(path, "", { flag: "a" });
      }
      const reservation = { id, key, name, origin, cwd, worktree, gitEnv, variables, note, log };
      stored.set("reservation", nameKey(origin, name), reservation);
      return viewOf(reservation);
    } catch (error) {
      files.remove();
      await deleteBranch(worktree, gitEnv);
      throw error;
    }
  });
}

/** The call's note, log and variables, over the config's. A worker may write the two files, so the config's must be the project's. */
function filesAndVariablesOf(
  where: ConfigPaths,
  names: { id: string; name: string },
  settings: ReserveSettings,
  spare: string,
): Pick<StoredReservation, "note" | "log" | "variables"> {
  const unheeded = where.projectFolders.find(
    ({ folder, trusted }) => readSmallFile(join(folder, ".pi", "deputy.json"))?.includes('"reserve"') && !trusted(),
  );
  if (unheeded) throw new DeputyError(`This project's config says how to reserve. ${howToTrust(unheeded.folder)}`);
  const configured = loadConfig(where).config.reserve ?? {};
  const fill = (text: string, values: Variables): string =>
    text.replace(/\{(name|id|note|log)\}/g, (whole, key) => values[key] ?? whole);
  const place = (key: "note" | "log", file: string): string => {
    const [given, pattern] = [settings[key], configured[key]];
    if (given || !pattern) return resolve(where.cwd, given ?? join(spare, file));
    const path = realPathOf(resolve(where.cwd, fill(pattern, names)));
    if (/(^|\/)\./.test(relative(where.cwd, path)))
      throw new DeputyError(
        `reserve.${key} must be inside ${where.cwd}, and not hidden. Correct it, or pass --${key}.`,
      );
    return path;
  };
  const [note, log] = [place("note", "note.md"), place("log", "run.log")];
  const filled = Object.entries(configured.env ?? {}).map(([key, value]) => [
    key,
    fill(value, { ...names, note, log }),
  ]);
  const variables = {
    DEPUTY_NAME: names.name,
    DEPUTY_NOTE: note,
    DEPUTY_LOG: log,
    ...Object.fromEntries(filled),
    ...settings.env,
  };
  const [secret] = Object.keys(pick(variables, looksSecret));
  if (secret)
    throw new DeputyError(`${secret} looks secret, and a reservation is stored. Pass it to "deputy run" instead.`);
  return { note, log, variables };
}

function viewOf({ id, name, worktree, variables, note, log }: StoredReservation): Reservation {
  return { id, name, worktree: worktree.path, branch: worktree.branch, note, log, variables };
}
