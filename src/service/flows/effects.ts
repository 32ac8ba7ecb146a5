import { randomUUID } from "node:crypto";
import { dirname, join } from "node:path";
import { configPathsOf } from "../../config/config-paths.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, Submission } from "../../core/protocol/api.ts";
import { applyRuns, type Lander, type RunReader } from "../../core/protocol/apply-runs.ts";
import type { Landing } from "../../core/protocol/landing.ts";
import type { FlowScript } from "../../core/run/flow.ts";
import type { Run, Usage } from "../../core/run/run.ts";
import { tryOr } from "../../system/files.ts";
import { get, glance } from "../api/handlers/inspect.ts";
import { land } from "../api/handlers/land.ts";
import { resolve } from "../api/handlers/resolve.ts";
import { standInFor } from "../contests/members.ts";
import { isContest, planContest } from "../contests/plan-contest.ts";
import { type Planning, planRun, startPlanned } from "../runs/admission.ts";
import type { Environment } from "../runs/environment.ts";
import type { RunRecord } from "../runs/record.ts";
import { withSources } from "../runs/stack.ts";
import type { Services } from "../services.ts";
import { JsonFile } from "../workspaces/json-file.ts";
import type { StepCall } from "./calls.ts";
import type { Loaded } from "./dialect.ts";
import { bodyOf, loadScript } from "./scripts.ts";
import { setupOf } from "./step-inputs.ts";
import { ownStep, type StepRequest, submissionOf } from "./step-options.ts";

/** What a script can have the service do, in the name of the flow's caller. */
export class Effects {
  readonly #parts: Services;
  readonly #flow: RunRecord;
  readonly #script: FlowScript;
  readonly #caller: Caller;
  readonly #env: Submission["env"];

  constructor(parts: Services, flow: RunRecord, script: FlowScript, { caller, secrets }: Environment) {
    this.#parts = parts;
    this.#flow = flow;
    this.#script = script;
    this.#caller = { ...caller, ...script.caller, cwd: flow.plan.cwd, env: { ...caller.env, ...script.caller.env } };
    this.#env = { ...flow.variables, ...secrets };
  }

  /** `isShared`: other steps are at work, so a writer must not have the checkout to itself. */
  async startStep(
    { step, label, phase }: StepCall & { step: StepRequest },
    { isShared, ...identity }: { key: string; planning: Planning; isShared: boolean },
  ): Promise<RunRecord> {
    const [parts, flow] = [this.#parts, this.#flow];
    const submission: Submission = {
      ...submissionOf(parts.runs, flow, step),
      ...{ env: this.#env, fromParent: this.#script.fromParent, step: { label, phase, isShared } },
    };
    const fingerprint = this.setupOf(step);
    const planner = isContest(submission) ? planContest : planRun;
    const planned = [await planner(parts, this.#caller, submission, { ...identity, fingerprint, group: flow.id }, {})];
    // The flow bounds its own steps.
    const unbounded = planned.flat().map((one) => ({ ...one, maxQueued: Infinity }));
    await startPlanned(parts, unbounded);
    return unbounded[0]?.record as RunRecord;
  }

  /** Empty for a step that cannot be planned. */
  setupOf(step: StepRequest): string {
    return tryOr("", () => setupOf(this.#parts, this.#caller, this.#flow, step));
  }

  /** Lands steps as `deputy apply` does. `beforeSpending` may abort `signal`. */
  async apply(
    references: unknown,
    settings: unknown,
    signal: AbortSignal,
    beforeSpending: () => void,
  ): Promise<Landing> {
    const [parts, flow] = [this.#parts, this.#flow];
    const { runs } = parts;
    const ids = [references].flat().map((one) => standInFor(runs, ownStep(runs, flow, one)).id);
    const call = { caller: this.#caller, origin: flow.origin, version: "", signal };
    const reader: RunReader = {
      get: async (some) => await get(parts, { runs: some }, call),
      glance: async (params) => await glance(parts, params, call),
      wait: (id) => this.#waitForResolution(id, signal),
    };
    const lander: Lander = {
      newKey: randomUUID,
      land: async (params) => await land(parts, params, call),
      resolve: async (params) => {
        beforeSpending();
        signal.throwIfAborted();
        const { id, progress } = runs.get(params.heldBack.run);
        this.#countedOf(id).set(progress.usage);
        return await resolve(parts, params, call);
      },
    };
    const { force, verify, resolve: resolves, markers, commit, ...others } = Object(settings);
    const [unknown] = Object.keys(others);
    if (unknown) throw new DeputyError(`deputy.apply() has no option ${unknown}.`);
    const checks = verify === undefined ? undefined : [verify].flat();
    // The service may have stopped while this same landing waited for a resolution.
    for (const id of withSources(runs, ids)) await this.#waitForResolution(id, signal);
    return await applyRuns(reader, lander, ids, { force, verify: checks, resolve: resolves, markers, commit, signal });
  }

  /** A path is taken from the flow's folder, or else from that of its script. */
  async load(reference: unknown): Promise<Loaded> {
    if (typeof reference !== "string") throw new DeputyError("workflow() takes the name or the path of a flow.");
    const where = configPathsOf(this.#parts.paths.agentDir, this.#caller);
    const { name, source } = await loadScript(where, reference, where.cwd, true).catch((error) => {
      const { file } = this.#script;
      return file ? loadScript(where, reference, dirname(file), true) : Promise.reject(error);
    });
    return { name, body: bodyOf(source) };
  }

  /** What a worker spends on resolving a conflict is the flow's too. */
  async #waitForResolution(id: string, signal: AbortSignal): Promise<Run> {
    const { runs } = this.#parts;
    await runs.until(id, () => runs.hasEnded(id), signal);
    const run = runs.viewOf(runs.get(id));
    const before = this.#countedOf(id).get();
    if (before) {
      const usage = { ...run.usage };
      for (const key of Object.keys(usage) as (keyof Usage)[]) usage[key] -= before[key];
      runs.emit(this.#flow, { type: "spent", model: run.model, usage });
      this.#countedOf(id).set(runs.hasEnded(id) ? null : run.usage);
    }
    signal.throwIfAborted();
    return run;
  }

  /** Set while a step resolves a conflict: how much of its usage the flow has counted. */
  #countedOf(id: string): JsonFile<Usage | null> {
    return new JsonFile(join(this.#parts.runs.folderOf(id).path, "counted.json"));
  }
}
