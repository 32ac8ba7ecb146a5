import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { loadConfig } from "../config/config.ts";
import { guardSettingsOf } from "../config/guard-settings.ts";
import type { Caller } from "../core/api.ts";
import { isWithin, type StatePaths } from "../core/paths.ts";
import type { Plan } from "../core/plan.ts";
import { resolveChain } from "../service/chain.ts";
import type { Engine } from "../service/engine.ts";
import { imprintOf } from "../service/imprint.ts";
import { absorb } from "../service/ledger.ts";
import { newRecord, type RunRecord } from "../service/record.ts";
import { gitEnvOf, worktreeFor } from "../service/reservations.ts";
import { repositoryGit } from "../workspace/git.ts";
import { retrace, writeSession } from "./log.ts";
import { receiveChanges, receiveWorkspace } from "./packs.ts";
import type { Entry, Route, Start } from "./protocol.ts";
import type { Server } from "./server.ts";

/** Holds a node's copies of projects. It is also the project that its guests' records belong to. */
export const guestFolderOf = ({ state }: StatePaths): string => join(state, "cluster");

export const lastFilesOf = (entries: Entry[]): Entry["files"] =>
  entries.findLast(({ files }) => files !== undefined)?.files;

export interface Arrival {
  job: string;
  start: Start;
  /** What earlier nodes have saved. */
  entries: Entry[];
  route: Route;
  choice: number;
}

/** Stores a job as a run of this machine, as far on as its log has it, under this machine's logins and sandbox rules. */
export async function storeGuest(
  engine: Engine,
  server: Server,
  caller: Caller,
  { job, start, entries, route, choice }: Arrival,
): Promise<RunRecord> {
  const { ledger, paths } = engine.workshop;
  const { workspace, attempt, cause, inbox, progress, variables } = start;
  const origin = guestFolderOf(paths);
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
    imprintOf({ caller, secrets: {} }),
  );
  for (const [place, result] of start.earlier.entries()) ledger.store.saveEarlierResult(record.id, place, result);
  return record;
}
