import { mkdirSync } from "node:fs";
import { basename, join } from "node:path";
import { isWithin } from "../core/paths.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { Plan } from "../core/run/plan.ts";
import { type ChainParts, resolveChain } from "../service/hosts/resolve-chain.ts";
import { envSnapshotOf } from "../service/runs/environment.ts";
import { newRecord, type RunRecord } from "../service/runs/record.ts";
import { reduce } from "../service/runs/reducer.ts";
import { userGuardOf } from "../service/runs/requirements.ts";
import type { Needs } from "../service/services.ts";
import { gitEnvOf, worktreeFor } from "../service/workspaces/plan-worktree.ts";
import type { StatePaths } from "../system/locations.ts";
import { repositoryGit } from "../workspace/git/git.ts";
import { writeSession } from "./job-log.ts";
import { receiveChanges, receiveWorkspace } from "./packs.ts";
import type { JobInput, LogEntry, Route } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";
import { applyFileChanges } from "./reserved-files.ts";

/** Holds a node's copies of projects. It is also the project that the records of its jobs belong to. */
export const jobsFolderOf = ({ state }: StatePaths): string => join(state, "cluster");

export const lastFilesOf = (entries: LogEntry[]): LogEntry["files"] =>
  entries.findLast(({ files }) => files !== undefined)?.files;

export interface IncomingJob {
  job: string;
  start: JobInput;
  /** What earlier nodes have saved. */
  entries: LogEntry[];
  route: Route;
  choice: number;
}

/** Stores a job as a run of this machine, as far on as its log has it, under this machine's logins and sandbox rules. */
export async function importJob(
  parts: ChainParts & Needs<"runs">,
  server: RedisServer,
  caller: Caller,
  { job, start, entries, route, choice }: IncomingJob,
): Promise<RunRecord> {
  const { runs, paths } = parts;
  const { workspace, attempt, cause, inbox, progress, reservedFiles: homeFiles = [] } = start;
  const origin = jobsFolderOf(paths);
  const gitEnv = gitEnvOf(caller);
  const repository = workspace && (await receiveWorkspace(server.redis, origin, workspace, gitEnv));
  const cwd = repository ? join(repository.root, workspace.folder) : join(origin, "no-workspace");
  if (!isWithin(origin, cwd)) throw new Error("The run's folder is outside its workspace.");
  mkdirSync(cwd, { recursive: true });

  const withLogins = async (chain: Plan["chain"]): Promise<Plan["chain"]> => {
    const wanted = { candidates: chain.map(({ model }) => model), fallbacks: [] };
    const here = (await resolveChain(parts, caller, { cwd, offline: start.plan.offline }, wanted)).chain;
    return chain.map((one) => ({
      ...one,
      login: here.find(({ model }) => model === one.model)?.login ?? [],
    })) as Plan["chain"];
  };
  const plan: Plan = {
    ...start.plan,
    cwd,
    chain: await withLogins(start.plan.chain),
    escalation: start.plan.escalation && (await withLogins(start.plan.escalation)),
    guard: userGuardOf(paths, !start.plan.guard.network),
    project: { path: origin, pools: route.limits },
    maxParallel: undefined,
    stack: undefined,
    remote: undefined,
  };
  const id = runs.newId();
  const moved = new Map(
    homeFiles.map(({ path }, place) => [path, join(runs.folderOf(id).path, "reserved", `${place}`, basename(path))]),
  );
  const reservedFiles = homeFiles.map(({ path }) => moved.get(path) ?? "");
  const longestFirst = [...moved].sort(([a], [b]) => b.length - a.length);
  const variables = Object.fromEntries(
    Object.entries(start.variables).map(([name, value = ""]) => [
      name,
      longestFirst.reduce((text, [there, here]) => text.split(there).join(here), value),
    ]),
  );
  const identity = { id, reservedFiles, origin, plan, variables, gitEnv, caller: `cluster ${start.home}` };
  const fresh = newRecord({ ...identity, foreignId: start.id, attempt, cause, inbox, progress });
  const replayed = entries.flatMap(({ events }) => events).reduce(reduce, fresh);
  // The node's choice is a place in the first chain, and so means nothing after an escalation.
  const places = [replayed.status.state === "running" ? replayed.choice : 0, replayed.plan === plan ? choice : 0];
  let record = reduce(replayed, { type: "model-chosen", choice: Math.max(...places) });

  if (repository) {
    const { base, tip } = lastFilesOf(entries) ?? workspace;
    const worktree = { ...worktreeFor(paths, record.id, repository), base, saved: tip };
    record = reduce(record, { type: "worktree", worktree });
    const git = repositoryGit(repository, gitEnv);
    await receiveChanges(server.redis, git, job, tip, workspace.tip);
    await git.bytes(["update-ref", `refs/heads/${worktree.branch}`, tip]);
  }
  const { session } = runs.folderOf(record.id);
  runs.createFolder(record, { key: record.id, task: start.task, attachments: start.inputs }, []);
  if (start.session) writeSession(session, { offset: 0, text: start.session });
  for (const entry of entries) writeSession(session, entry.session);
  applyFileChanges(reservedFiles, [
    ...homeFiles.map(({ base64 }, place) => ({ place, base64, replaces: true })),
    ...entries.flatMap(({ reserved = [] }) => reserved),
  ]);
  runs.add([{ record, snapshot: envSnapshotOf({ caller, secrets: {} }) }]);
  for (const [place, result] of start.earlier.entries()) runs.store.saveEarlierResult(record.id, place, result);
  return record;
}
