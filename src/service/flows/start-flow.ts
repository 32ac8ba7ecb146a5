import { hash } from "node:crypto";
import { configPathsOf } from "../../config/config-paths.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, FlowSettings, ResumeSettings } from "../../core/protocol/api.ts";
import { DEFAULT_MAX_STEPS, type FlowScript } from "../../core/run/flow.ts";
import type { Plan } from "../../core/run/plan.ts";
import { labelOf } from "../../core/run/run.ts";
import { pick, splitSecrets } from "../../core/variables.ts";
import { projectOf } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { isLive, type RunLookup } from "../contests/members.ts";
import { freeName } from "../contests/plan-contest.ts";
import { type AdmissionParts, startPlanned, withFolder } from "../runs/admission.ts";
import { envSnapshotOf } from "../runs/environment.ts";
import { nameKey } from "../runs/names.ts";
import { prepare } from "../runs/prepare.ts";
import { newRecord, type RunRecord } from "../runs/record.ts";
import { reopen } from "../runs/reopen.ts";
import type { Submitted } from "../runs/submit.ts";
import { gitEnvOf } from "../workspaces/plan-worktree.ts";
import { liveStepsOf } from "./flow-view.ts";
import { Journal } from "./journal.ts";
import { loadScript, parseScript } from "./scripts.ts";

/** Starts a flow, or runs the one of that name again. A script with a syntax error starts nothing. */
export async function startFlow(
  parts: AdmissionParts,
  caller: Caller,
  key: string,
  settings: FlowSettings,
): Promise<Submitted> {
  const { runs, paths } = parts;
  const { flow, script: source, name, args, model, thinking, fromParent, maxSteps = DEFAULT_MAX_STEPS } = settings;
  if ((flow === undefined) === (source === undefined))
    throw new DeputyError("Give the name or the path of a flow, or the text of a script, but not both.");
  const origin = projectOf(caller.cwd);
  const where = configPathsOf(paths.agentDir, caller, settings.cwd, settings.approve);
  const script: FlowScript = {
    ...(await (flow ? loadScript(where, flow, caller.cwd, fromParent === true) : parseScript(source ?? ""))),
    ...{ args, model, thinking, maxSteps, fromParent },
    caller: { id: caller.id, env: pick(caller.env, (one) => /^PI_(PROVIDER|MODEL)$/.test(one)), trust: where.trust },
  };

  const locks = [key, name ?? []].flat().map((one) => nameKey(origin, one));
  return await withLock(locks, async () => {
    const repeated = runs.store.idByKey(key);
    if (repeated) return { record: runs.get(repeated), existed: false };
    const earlier = name ? (runs.lookUp(name) ?? runs.lookUp(runs.store.idByName(name, origin) ?? "")) : undefined;
    if (earlier?.plan.flow) {
      if (earlier.plan.cwd !== where.cwd)
        throw new DeputyError(`The flow ${name} works in ${earlier.plan.cwd}. Run it there, or choose another name.`);
      return await runAgain(parts, caller, key, earlier, script, settings);
    }
    const isTaken = name && !freeName(parts, origin, name);
    if (isTaken && !fromParent)
      throw new DeputyError(`The name "${name}" is taken, and not by a flow. Choose another.`);
    const record = await create(parts, caller, key, script, { ...settings, name: isTaken ? undefined : name });
    return { record, existed: false };
  });
}

async function create(
  parts: AdmissionParts,
  caller: Caller,
  key: string,
  script: FlowScript,
  { name, cwd, env, approve, model, thinking, maxCost }: FlowSettings,
): Promise<RunRecord> {
  const task = [script.name, script.description].filter(Boolean).join(": ");
  // The flow has the chain of a plain step, so that after a crash it waits for those logins.
  const plainStep = { task, attachments: [], tools: [], remote: false, worktree: false, step: { label: "" } };
  const prepared = await prepare(parts, caller, { ...plainStep, cwd, approve, model, thinking });
  const plan: Plan = {
    ...prepared.plan,
    ...{ agent: "flow", flow: true, step: undefined, instructions: "", escalation: undefined },
    ...{ schema: {}, budget: { maxCost } },
  };
  const { plain, secrets } = splitSecrets(env);
  const origin = projectOf(caller.cwd);
  const draft = newRecord({
    ...{ id: parts.runs.newId(), name, origin, plan, gitEnv: gitEnvOf(caller), caller: `${origin} ${caller.id}` },
    ...{ variables: plain, secretVariables: Object.keys(secrets) },
  });
  const record = withFolder(parts, draft, { key, task, attachments: [] }, prepared.warnings, {
    type: "script",
    script,
  });
  const environment = { caller, secrets };
  await startPlanned(parts, [{ record, environment, snapshot: envSnapshotOf(environment), maxQueued: Infinity }]);
  return record;
}

async function runAgain(
  parts: AdmissionParts,
  caller: Caller,
  key: string,
  { id }: RunRecord,
  script: FlowScript,
  { maxCost, env }: FlowSettings,
): Promise<Submitted> {
  const { runs } = parts;
  const record = runs.get(id);
  if (record.handled.includes(key)) return { record, existed: false };
  if (isLive(record)) {
    const going = new Journal(runs.folderOf(id).recoverEvents(0)).script;
    if (digestOf(going) === digestOf(script)) return { record, existed: true };
    throw new DeputyError(
      `The flow ${labelOf(record)} is going, with another script or other settings. Cancel it first.`,
    );
  }
  requireEndedSteps(runs, record);
  runs.emit(record, { type: "script", script });
  await reopen(parts, caller, { id, key, cause: "resume" }, { maxCost, env });
  return { record: runs.get(id), existed: false };
}

/** A step that is at work when its script starts again would be started a second time. */
export function requireEndedSteps(runs: RunLookup, flow: RunRecord): void {
  const [step] = isLive(flow) ? [] : liveStepsOf(runs, flow);
  if (step) throw new DeputyError(`Its step ${step.id} has not ended. Wait for it, or cancel it.`);
}

const digestOf = ({ source, args, model, thinking, maxSteps }: FlowScript): string =>
  hash("sha256", JSON.stringify([source, args, model, thinking, maxSteps]));

/** Refuses what a resume cannot change about a flow. */
export function requireFlowSettings({ maxCost, env, ...others }: ResumeSettings): void {
  const [unfit] = Object.entries(others).find(([, value]) => value) ?? [];
  if (unfit)
    throw new DeputyError(
      `A flow is resumed as it is, so it takes no ${unfit === "text" ? "follow-up" : unfit}. To change it, run it again under its name.`,
    );
}
