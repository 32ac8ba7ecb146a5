import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { loadConfig } from "../config/config.ts";
import { guardSettingsOf } from "../config/guard-settings.ts";
import { isWithin } from "../core/paths.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { Plan } from "../core/run/plan.ts";
import { resolveChain } from "../service/hosts/resolve-chain.ts";
import { envSnapshotOf } from "../service/runs/environment.ts";
import type { Engine } from "../service/runs/lifecycle.ts";
import { newRecord, type RunRecord } from "../service/runs/record.ts";
import { absorb } from "../service/runs/runs.ts";
import { gitEnvOf, worktreeFor } from "../service/workspaces/reservations.ts";
import type { StatePaths } from "../system/locations.ts";
import { repositoryGit } from "../workspace/git/git.ts";
import { retrace, writeSession } from "./job-log.ts";
import { receiveChanges, receiveWorkspace } from "./packs.ts";
import type { JobInput, LogEntry, Route } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";

/** Holds a node's copies of projects. It is also the project that its guests' records belong to. */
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
  engine: Engine,
  server: RedisServer,
  caller: Caller,
  { job, start, entries, route, choice }: IncomingJob,
): Promise<RunRecord> {
  const { ledger, paths } = engine.workshop;
  const { workspace, attempt, cause, inbox, progress, variables } = start;
  const origin = jobsFolderOf(paths);
  const gitEnv = gitEnvOf(caller);
  const repository = workspace && (await receiveWorkspace(server.redis, origin, workspace, gitEnv));
  const cwd = repository ? join(repository.root, workspace.folder) : join(origin, "no-workspace");
  if (!isWithin(origin, cwd)) throw new Error("The run's folder is outside its workspace.");
  mkdirSync(cwd, { recursive: true });

  const withLogins = async (chain: Plan["chain"]): Promise<Plan["chain"]> => {
    const wanted = { candidates: chain.map(({ model }) => model), fallbacks: [] };
    const here = (await resolveChain(engine.workshop, caller, { cwd, offline: start.plan.offline }, wanted)).chain;
    return chain.map((one) => ({
      ...one,
      login: here.find(({ model }) => model === one.model)?.login ?? [],
    })) as Plan["chain"];
  };
  const config = loadConfig({ agentDir: paths.agentDir, home: "", cwd, projectFolders: [] });
  const plan: Plan = {
    ...start.plan,
    cwd,
    chain: await withLogins(start.plan.chain),
    escalation: start.plan.escalation && (await withLogins(start.plan.escalation)),
    guard: guardSettingsOf(config, !start.plan.guard.network).guard,
    project: { path: origin, pools: route.limits },
    maxParallel: undefined,
    remote: undefined,
  };
  const identity = { id: ledger.newId(), origin, plan, variables, gitEnv, caller: `cluster ${start.home}` };
  const record = { ...newRecord(identity), guestOf: start.id, attempt, cause, inbox, progress };
  for (const event of entries.flatMap(({ events }) => events)) {
    retrace(record, event);
    absorb(record, event);
  }
  record.choice = Math.max(record.status.state === "running" ? record.choice : 0, plan === record.plan ? choice : 0);

  if (repository) {
    const { base, tip } = lastFilesOf(entries) ?? workspace;
    record.worktree = { ...worktreeFor(paths, record.id, repository), base, saved: tip };
    const git = repositoryGit(repository, gitEnv);
    await receiveChanges(server.redis, git, job, tip, workspace.tip);
    await git.bytes(["update-ref", `refs/heads/${record.worktree.branch}`, tip]);
  }
  const folder = ledger.folderOf(record.id);
  folder.create();
  if (start.session) writeSession(folder.session, { offset: 0, text: start.session });
  for (const { session } of entries) writeSession(folder.session, session);
  ledger.store.insert(
    record,
    record.id,
    { task: start.task, attachments: start.inputs },
    envSnapshotOf({ caller, secrets: {} }),
  );
  for (const [place, result] of start.earlier.entries()) ledger.store.saveEarlierResult(record.id, place, result);
  return record;
}
