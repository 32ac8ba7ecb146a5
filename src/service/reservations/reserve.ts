import { join, relative, resolve } from "node:path";
import { loadConfig } from "../../config/config.ts";
import { type ConfigPaths, configPathsOf } from "../../config/config-paths.ts";
import { guardSettingsOf } from "../../config/guard-settings.ts";
import { howToTrust } from "../../config/trust.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, Reservation, ReserveSettings } from "../../core/protocol/api.ts";
import { formatList } from "../../core/text/text.ts";
import { looksSecret, pick, type Variables } from "../../core/variables.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { readSmallFile } from "../../system/files.ts";
import { projectOf } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { deleteBranch, UNCOMMITTED_WORK } from "../../workspace/git/branch.ts";
import { readable } from "../../workspace/git/git.ts";
import { requireGit } from "../../workspace/git/version.ts";
import type { Resources } from "../resources.ts";
import { nameKey } from "../runs/names.ts";
import type { StoredReservation } from "../store/settings.ts";
import { upgradeWorktree } from "../workspaces/format-1.ts";
import { type Copying, Isolation } from "../workspaces/isolation.ts";
import { gitEnvOf, planWorktree } from "../workspaces/plan-worktree.ts";
import { RunWorktree, type WorktreeOwner } from "../workspaces/run-worktree.ts";
import { refreshBaseline } from "./baseline.ts";
import { createFiles } from "./files.ts";

type Parts = Pick<Resources, "paths" | "runs" | "workspaces" | "settings">;

/** All of it or none: the reservation is stored last, and what was made for it is removed if anything fails. */
export function createReservation(
  parts: Parts,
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
    const files = new RunWorktree(workspaces, { id, name, gitEnv, worktree });
    try {
      const copying = await copyingFor(parts, caller, { cwd, worktree });
      await files.fixBase(settings.base, copying);
      await files.create(copying);
      files.markCreated();
      const renamed = createFiles(stored, { name, note, log, worktree });
      const hasChosenBase = settings.base !== undefined || undefined;
      const reservation = { id, key, name, origin, cwd, worktree, gitEnv, variables, note, log, hasChosenBase };
      stored.set("reservation", nameKey(origin, name), reservation);
      return { ...viewOf(reservation), renamed: renamed.length > 0 ? renamed : undefined };
    } catch (error) {
      files.remove();
      await deleteBranch(worktree, gitEnv);
      throw error;
    }
  });
}

export function refreshReservation(parts: Parts, caller: Caller, name: string): Promise<Reservation> {
  const { runs, workspaces, settings } = parts;
  const key = nameKey(projectOf(caller.cwd), name);
  return withLock(key, async () => {
    const reservation = settings.get("reservation", key);
    if (!reservation) throw new DeputyError(`"${name}" is not reserved in this project. Leave out --refresh.`);
    if (runs.lookUp(reservation.id))
      throw new DeputyError(`"${name}" has a run already, so it cannot be refreshed. Reserve another name.`);
    const persist = (): void => settings.set("reservation", key, reservation);
    await upgradeWorktree(workspaces, reservation, persist);
    await refreshBaseline(workspaces, reservation, await copyingFor(parts, caller, reservation), persist);
    return viewOf(reservation);
  });
}

/**
 * Puts what the user has changed in a reserved worktree on its branch, for a remote run. The function that is returned
 * removes the worktree, which the node's work would leave out of date.
 */
export async function saveForTravel(
  { workspaces, settings }: Parts,
  owner: WorktreeOwner & { origin: string },
): Promise<() => Promise<void>> {
  const key = nameKey(owner.origin, owner.name ?? "");
  const stored = settings.get("reservation", key);
  const persist = (): void => stored && settings.set("reservation", key, { ...stored, worktree: owner.worktree });
  await upgradeWorktree(workspaces, owner, persist);
  const worktree = new RunWorktree(workspaces, owner, persist);
  const work = worktree.exists ? await worktree.save(undefined, undefined, UNCOMMITTED_WORK) : undefined;
  persist();
  if (work?.offBranch.length)
    throw new DeputyError(
      `These changes in ${owner.worktree.path} cannot travel: ${formatList(work.offBranch.map(readable))}. Take them out, or run it on this machine.`,
    );
  return async () => {
    const stays = work && (await worktree.retire(work, undefined));
    if (stays) throw new DeputyError(`A remote run takes its reserved worktree with it. ${stays}`);
  };
}

function copyingFor(
  { paths, workspaces }: Pick<Parts, "paths" | "workspaces">,
  caller: Caller,
  { cwd, worktree }: Pick<StoredReservation, "cwd" | "worktree">,
): Promise<Copying> {
  const loaded = loadConfig(configPathsOf(paths.agentDir, caller, cwd));
  const plan = { cwd, guard: guardSettingsOf(loaded, false).guard, workspace: loaded.config.workspace };
  return new Isolation(workspaces, plan, worktree.repository.root, caller.env).copying();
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
