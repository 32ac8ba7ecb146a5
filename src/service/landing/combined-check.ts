import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import type { LandingCheck } from "../../core/protocol/fleet.ts";
import type { ApplySettings, HeldBack, Landing } from "../../core/protocol/landing.ts";
import { labelOf, type Verification } from "../../core/run/run.ts";
import { maskerFor } from "../../guard/secrets/masker.ts";
import { installStepsFor, lockFilesOf } from "../../workspace/changes/installs.ts";
import type { Call } from "../api/call.ts";
import type { RunRecord } from "../runs/record.ts";
import { requireSandbox, withOptOut } from "../runs/requirements.ts";
import { withSources } from "../runs/stack.ts";
import { reasonToRefuseApply } from "../runs/view.ts";
import type { Needs } from "../services.ts";
import { checkingRunOf } from "../verification/port-conflicts.ts";
import { CheckCopy } from "../workspaces/check-copy.ts";
import { Isolation } from "../workspaces/isolation.ts";
import { runPathsOf } from "../workspaces/run-paths.ts";
import { type Command, runInFolder } from "../workspaces/service-guard.ts";
import { absorbedBy, heldBackOf, heldWithSource, landingUnitsOf } from "./ended-runs.ts";
import type { Changed } from "./land.ts";
import { type MergedRun, type Rehearsal, rehearse } from "./rehearsal.ts";

/** A check is repeated if the user edits the same files meanwhile, but not for ever. */
const MAX_RESTARTS = 3;
const MAX_STEPS_BACK = 3;

/** What landings are checking now, for those who watch. */
export const runningChecks = new Set<LandingCheck>();

type Parts = Needs<"paths" | "workspaces" | "runs" | "portConflicts">;
type Request = Pick<ApplySettings, "verify" | "markers" | "resolve"> &
  Pick<Call, "caller" | "signal"> & { isRetry?: boolean };
type Landed = Rehearsal["landed"];

type Result = Verification & { cwd: string };

const distinct = <T>(items: T[]): T[] => [...new Map(items.map((item) => [JSON.stringify(item), item])).values()];
const failureIn = (results: Result[]): Result | undefined => results.find(({ exitCode }) => exitCode !== 0);

/** Checks what some runs would make of a project together, in a private copy, and finds the runs that break it. */
export class CombinedCheck {
  readonly #parts: Parts;
  readonly #project: string;
  readonly #queue: Changed[];
  readonly #request: Request;
  readonly #notes = new Set<string>();

  constructor(parts: Parts, project: string, queue: Changed[], request: Request) {
    this.#parts = parts;
    this.#project = project;
    this.#queue = queue;
    this.#request = request;
  }

  /** Gives the runs that may land, in their order. If all pass together, that costs one check. */
  async select(): Promise<{ passing: Changed[] } & Partial<Landing>> {
    const { verify, markers, isRetry } = this.#request;
    const wasHeld = this.#queue.some(({ brokeCheck }) => brokeCheck);
    const isWanted = verify ?? (!markers && (this.#withAbsorbed(this.#queue).length > 1 || isRetry || wasHeld));
    for (const record of isWanted && !verify ? this.#queue : [])
      if (record.plan.remote?.label && record.plan.verify.length > 0)
        this.#notes.add(`The checks of ${labelOf(record)} need its node, so they were not run on the combined result.`);
    if (!isWanted || this.#checksOf(this.#queue).length === 0) return { passing: this.#queue, notes: [...this.#notes] };
    for (let restarts = 0; restarts <= MAX_RESTARTS; restarts++) {
      const selected = await this.#select();
      if (selected) return { ...selected, notes: [...this.#notes] };
    }
    throw new DeputyError("Nothing was applied, because the same files kept changing during the check. Try again.");
  }

  /** Undefined if the checkout has changed under the check. */
  async #select(): Promise<Awaited<ReturnType<CombinedCheck["select"]>> | undefined> {
    const broken = new Map<string, HeldBack>();
    const units = landingUnitsOf(this.#queue);
    let first: Rehearsal | undefined;
    // The first `good.count` runs are known to pass. Holding back a later run does not change them.
    let good = { count: 0, results: [] as Result[] };
    for (;;) {
      const rehearsal = await rehearse(this.#parts.workspaces, this.#project, this.#queue, new Set(broken.keys()));
      const { landed, conflicting } = rehearsal;
      first ??= rehearsal;
      // The rewrites beside one that conflicts stay out with it, and what was checked with them no longer counts.
      const clashing = new Set(conflicting.map(({ record }) => record));
      const beside = units
        .filter((unit) => unit.some((record) => clashing.has(record)))
        .flat()
        .filter((record) => !clashing.has(record) && !broken.has(record.id));
      for (const record of beside) broken.set(record.id, heldBackOf(record, { reason: "conflict", detail: "" }));
      if (beside.length > 0) {
        good = { count: 0, results: [] };
        continue;
      }
      let bad = { count: landed.length + 1, failure: undefined as Result | undefined };
      const isIdle = landed.slice(good.count).every(({ edits }) => edits.length === 0);
      let needsLater = false;
      for (let count = landed.length; !isIdle && bad.count - good.count > 1; count = (good.count + bad.count) >> 1) {
        const results = await this.#check(landed.slice(0, count));
        const isMended = Boolean(failureIn(results)) && (await this.#passesWithStacks(landed, count));
        if (failureIn(results) && !isMended) bad = { count, failure: failureIn(results) };
        else [good, needsLater] = [{ count, results }, isMended];
      }
      if (!(await first.isCurrent())) return undefined;

      const culprit = landed[bad.count - 1];
      if (!culprit || !bad.failure) {
        const heldBack = [...conflicting.map((one) => this.#describeConflict(one)), ...broken.values()];
        for (const record of this.#queue) {
          const held = heldWithSource(record, heldBack);
          if (held) heldBack.push(held);
        }
        const conflicts = conflicting.flatMap((one) => one.conflicts);
        return { passing: landed.map(({ record }) => record), heldBack, conflicts, verification: good.results };
      }
      const { command, tail, cwd } = bad.failure;
      const isBaseInDoubt =
        good.count === 0 && ![...broken.values()].some(({ reason }) => reason === "check") && this.#isShared(command);
      if (culprit.edits.length === 0 || (isBaseInDoubt && failureIn(await this.#check([], [{ command, cwd }])))) {
        // The checkout fails by itself, so halving proves nothing. One of the runs may be its fix.
        const mended = good.count === 0 && (await this.#longestPassing(landed));
        if (!mended)
          throw new DeputyError(
            `Nothing was applied. \`${command}\` fails with these changes, and also without them:\n${tail.trimEnd().slice(-1500)}`,
            "service",
          );
        good = mended;
      } else {
        broken.set(culprit.record.id, heldBackOf(culprit.record, { reason: "check", command, cwd, detail: tail }));
        this.#rememberFailure(culprit.record, bad.failure);
      }
      // The run that is held back may take a run with it that these needed.
      if (needsLater) good = { count: 0, results: [] };
    }
  }

  /** So that the run does not land unchecked when it is next applied alone. */
  #rememberFailure(record: RunRecord, { command, cwd }: Result): void {
    if (!this.#request.verify && record.brokeCheck?.command === command) return;
    const owner = this.#request.verify
      ? undefined
      : [record, ...this.#queue].find(({ plan }) => plan.cwd === cwd && plan.verify.includes(command));
    const check = { command, cwd, variables: owner?.variables, owner: owner?.id };
    this.#parts.runs.emitIfPossible(record, { type: "broke-check", check });
  }

  /**
   * The check that a run broke in an earlier landing. Another run's check counts only while that run is applied, and one
   * that came from `--verify` only with `--resolve`.
   */
  #earlierCheckOf({ brokeCheck }: RunRecord): Command[] {
    if (!brokeCheck) return [];
    const { owner, ...check } = brokeCheck;
    const counts = owner ? this.#parts.runs.lookUp(owner)?.changeSet?.state === "applied" : this.#request.resolve;
    return counts ? [check] : [];
  }

  /** The lower part of a stack need not pass by itself, so the first runs get another try with those that build on them. */
  async #passesWithStacks(landed: Landed, count: number): Promise<boolean> {
    const { runs, workspaces } = this.#parts;
    const ids = landed.map(({ record }) => record.id);
    const first = ids.slice(0, count);
    const above = ids.slice(count).filter((id) => withSources(runs, [id]).some((source) => first.includes(source)));
    // One of those may itself break the check, so the nearest few are also tried alone.
    const tries = [above, ...above.slice(0, MAX_STEPS_BACK).map((id) => [id])].map((upper) => {
      const wanted = new Set(withSources(runs, [...first, ...upper]));
      return ids.filter((id) => wanted.has(id));
    });
    for (const wanted of distinct(tries).filter(({ length }) => length > count && length < ids.length)) {
      const records = landed.map(({ record }) => record).filter(({ id }) => wanted.includes(id));
      const rehearsal = await rehearse(workspaces, this.#project, records, new Set());
      if (!failureIn(await this.#check(rehearsal.landed))) return true;
    }
    return false;
  }

  /** A check that only one run has may well fail without that run. */
  #isShared(command: string): boolean {
    return Boolean(this.#request.verify) || this.#queue.filter(({ plan }) => plan.verify.includes(command)).length > 1;
  }

  /** Adds the runs whose conflicting work has become part of these. */
  #withAbsorbed(records: RunRecord[]): RunRecord[] {
    return records.flatMap((record) => [...this.#withAbsorbed(absorbedBy(this.#parts.runs, record)), record]);
  }

  /** Leaves out the last runs one by one, a few at most. The first alone is known to fail. */
  async #longestPassing(landed: Landed): Promise<{ count: number; results: Result[] } | undefined> {
    for (let count = landed.length - 1; count > Math.max(1, landed.length - 1 - MAX_STEPS_BACK); count--) {
      const results = await this.#check(landed.slice(0, count));
      if (!failureIn(results)) return { count, results };
    }
    return undefined;
  }

  #describeConflict({ record, conflicts, log }: MergedRun): HeldBack {
    const masker = maskerFor(this.#parts.paths.agentDir, record.plan.cwd, this.#request.caller.env);
    return heldBackOf(
      record,
      log.describe(conflicts, (text) => masker.mask(text)),
    );
  }

  /**
   * A run's own checks count only once it is among `records`. Those of a run with a node's label may need that node, and
   * those of a forced run fail.
   */
  #checksOf(records: RunRecord[]): Command[] {
    const { verify, caller } = this.#request;
    const cwd = isWithin(this.#project, caller.cwd) ? caller.cwd : this.#project;
    const checks: Command[] =
      verify?.map((command) => ({ command, cwd })) ??
      this.#withAbsorbed(records)
        .filter((record) => !record.plan.remote?.label && !reasonToRefuseApply(record))
        .flatMap((record) => {
          const { plan, variables } = record;
          const own = plan.verify.map((command) => ({ command, cwd: plan.cwd, variables }));
          return [...own, ...this.#earlierCheckOf(record)];
        });
    return distinct(checks);
  }

  /** Stops at the first check that fails. An install that works only without the runs counts as one. */
  async #check(landed: Landed, checks = this.#checksOf(landed.map(({ record }) => record))): Promise<Result[]> {
    const shown = { runs: landed.map(({ record }) => labelOf(record)), commands: checks.map(({ command }) => command) };
    runningChecks.add(shown);
    const { results, failedInstall } = await this.#runInCopy(landed, checks).finally(() => runningChecks.delete(shown));
    if (!failedInstall) return results;
    const { command, cwd } = failedInstall;
    const isOnline = this.#queue.every(({ plan }) => plan.guard.network);
    // Any other manifest may be an example or a test's fixture, which nobody installs.
    const isInUse =
      cwd === this.#project || lockFilesOf([failedInstall], cwd).some((name) => existsSync(join(cwd, name)));
    if (isOnline && isInUse && !failureIn(await this.#check([], [{ command, cwd }]))) return [failedInstall];
    this.#notes.add(
      `\`${command}\` failed in the copy, so the check ran with the dependencies that you have installed.`,
    );
    return results;
  }

  async #runInCopy(landed: Landed, checks: Command[]): Promise<{ results: Result[]; failedInstall?: Result }> {
    const { workspaces: context, paths: state, runs, portConflicts } = this.#parts;
    const { caller, signal } = this.#request;
    const root = this.#project;
    if (checks.length === 0) return { results: [] };

    // The copy has the sandbox of a reader, with the strictest of the runs' settings for the network.
    const { plan: first, ...rest } = this.#queue.find(({ plan }) => !plan.guard.network) ?? (this.#queue[0] as Changed);
    const settings = await withOptOut(state, { ...first, cwd: root }, caller.env);
    const plan = { ...first, guard: settings, cwd: root, scope: undefined, rewrite: undefined };
    await requireSandbox(state, plan, caller.env, "Nothing was applied. The check needs a sandbox, or --no-verify.");
    const id = `landing${hash("sha256", root).slice(0, 6)}`;
    const record: RunRecord = { ...rest, id, plan, worktree: undefined, reservedFiles: undefined };
    const own = runPathsOf(state, record, undefined);
    const paths = { ...own, logs: join(`${own.scratch}-check`, "logs") };
    const isolation = new Isolation(context, plan, root, caller.env);
    const repository = await context.repositoryOf(root, record.gitEnv);
    const edits = [...new Map(landed.flatMap((one) => one.edits).map((edit) => [edit.path, edit])).values()];
    const { guard, write, close } = await CheckCopy.open(
      { context, record, paths, isolation, repository, source: undefined },
      edits,
    );

    const run = async (check: Command): Promise<Result> => {
      const result = await runInFolder(guard, root, check, { timeoutMs: plan.checkTimeoutMs, signal });
      signal.throwIfAborted();
      return { command: check.command, cwd: check.cwd, ...result };
    };
    try {
      const deleted = new Set(edits.flatMap(({ path, to }) => (to ? [] : path)));
      // Without mounts, an install could change an environment outside the copy.
      const installs = ((await isolation.canMount()) ? landed : []).flatMap(({ record: { id, changeSet } }) =>
        installStepsFor(
          { ...changeSet, files: changeSet.files.filter(({ path }) => !deleted.has(path)) },
          runs.folderOf(id).versions,
        ),
      );
      const installed: Result[] = [];
      for (const install of distinct(installs)) installed.push(await run(install));
      if (installs.length > 0) {
        // An install rewrites lock files, but the check has to see them as they would land.
        const store = runs.folderOf(rest.id).versions;
        const locks = lockFilesOf(installs, root).filter((path) => !edits.some((edit) => edit.path === path));
        await write([
          ...edits,
          ...(await Promise.all(locks.map(async (path) => ({ path, to: await store.add(root, path), store })))),
        ]);
      }
      const checking = checkingRunOf(record, () => [checks, caller.env], signal);
      const { results, doubt } = await portConflicts.checkUndisturbed(checking, {
        setOffline: (isOffline) => guard.setOffline(isOffline),
        async check() {
          const results: Result[] = [];
          for (const check of checks) if (!failureIn(results)) results.push(await run(check));
          return results;
        },
      });
      // A result that is in doubt can neither clear a run nor blame one.
      if (doubt) throw new DeputyError(`Nothing was applied. ${doubt} Apply again when it has stopped.`, "service");
      return { results, failedInstall: failureIn(installed) };
    } finally {
      await portConflicts.leave(id);
      await close();
      context.trash.add(context.folderOf(id));
    }
  }
}
