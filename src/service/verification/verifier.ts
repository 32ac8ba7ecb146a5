import type { Topic } from "../../core/checks/source-text.ts";
import { startFailureOf } from "../../core/checks/start-failure.ts";
import { quotedRequests } from "../../core/checks/task-quote.ts";
import { falseClaimIn, verdictOnChecks } from "../../core/run/answer-verdict.ts";
import type { Doubt } from "../../core/run/events.ts";
import { describeFailures, describeFalseClaim, describeWeakening } from "../../core/run/mend-messages.ts";
import { type TestChange, unaskedAmong, type Verification } from "../../core/run/run.ts";
import { differencesOf } from "../../workspace/changes/change-set.ts";
import type { Runs } from "../runs/runs.ts";
import { type CheckParts, CheckRunner } from "./check-runner.ts";
import { allPassed } from "./port-conflicts.ts";
import { scoreOf } from "./score.ts";

/** A copy without the run's changes still has its installed packages, so it cannot show that the worker removed some. */
const REMOVES_PACKAGES = /\b(rm|mv)\s[^;&|]*(node_modules|venv)|\b(uninstall|prune)\b|git clean -\w*x/i;

/** Holds a worker's result against the caller's checks and its own test runs, and decides whether it is sent back. */
export class Verifier {
  readonly #parts: CheckParts & { runs: Runs };
  readonly #checks: CheckRunner;
  /** What the caller has said for this attempt. On a cluster node, the run's log does not have it. */
  readonly #firstMessages: string[];
  /** The worker's count of tool calls when it was sent back over a doubt. Until that changes, the last check stands. */
  #toolCallsAtDoubt: number | undefined;

  constructor(parts: CheckParts & { runs: Runs }) {
    this.#parts = parts;
    this.#checks = new CheckRunner(parts);
    this.#firstMessages = parts.record.inbox.flatMap(({ id, text }) => (id.startsWith("escalation") ? [] : text));
  }

  /** Gives what the worker must be told to mend, if anything. Without `mayContinue` its work is only checked. */
  async verify(mayContinue: boolean): Promise<string | undefined> {
    const { record } = this.#parts;
    const toMend = record.plan.verify.length > 0 ? await this.#runChecks(mayContinue) : undefined;
    const { progress, plan } = record;
    if (toMend || verdictOnChecks(progress)) return toMend;
    if (falseClaimIn(progress, plan))
      return mayContinue
        ? this.#raise("false-claim", describeFalseClaim(progress.failedTests?.command ?? ""))
        : undefined;
    if (!plan.score) return undefined;
    await this.#dropStrayWrites();
    this.#parts.emit({ type: "scored", score: await scoreOf(this.#parts, this.#checks, plan.score) });
    return undefined;
  }

  async #runChecks(mayContinue: boolean): Promise<string | undefined> {
    const { record, useWorkspace, emit } = this.#parts;
    const isUnchanged = this.#toolCallsAtDoubt === record.progress.toolCalls;
    this.#toolCallsAtDoubt = undefined;
    const dropped = isUnchanged ? [] : await this.#dropStrayWrites();
    if (!isUnchanged) await useWorkspace((workspace) => workspace.beforeCheck());
    const hasOwnChanges = record.plan.isCandidate && (await useWorkspace((workspace) => workspace.watchOwnChanges()));
    const checked = isUnchanged ? record.progress.verification : await this.#checks.inWorkspace();

    if (allPassed(checked)) {
      const { testChanges, restored } = await this.#reviewTests(isUnchanged);
      emit({ type: "verified", results: checked, testChanges, isIdle: hasOwnChanges && !hasOwnChanges() });
      if (!mayContinue || unaskedAmong(testChanges).length === 0) return undefined;
      return this.#raise("weakened-tests", describeWeakening(testChanges, restored));
    }

    const mayMend = mayContinue && record.progress.mendRounds < record.plan.mendRounds;
    const results = await this.#explainFailures(checked, !mayMend && !(record.plan.escalation && !record.order));
    emit({ type: "verified", results });
    if (!mayMend || results.every(({ exitCode, cannotStart }) => exitCode === 0 || cannotStart)) return undefined;
    emit({ type: "mend" });
    return describeFailures(results, dropped);
  }

  /** Sends the worker back, unless it has had its chance over this doubt. */
  #raise(doubt: Doubt, text: string): string | undefined {
    const { record, emit } = this.#parts;
    if (record.progress.doubtsRaised?.includes(doubt)) return undefined;
    this.#toolCallsAtDoubt = record.progress.toolCalls;
    emit({ type: "mend", doubt });
    return text;
  }

  /** A check must see only what would land. Gives the changes that were dropped for that. */
  async #dropStrayWrites(): Promise<string[]> {
    const { useWorkspace, sandbox } = this.#parts;
    if (!(await useWorkspace((workspace) => workspace.hasStrayWrites()))) return [];
    // The worker's servers too may be running code that will not land.
    await sandbox("stop");
    return await useWorkspace((workspace) => workspace.dropStrayWrites());
  }

  /** Runs the checks again with the weakened tests put back, apart from those that the caller has asked for. */
  async #reviewTests(isUnchanged: boolean): Promise<{ testChanges: TestChange[]; restored?: Verification[] }> {
    const { record, useWorkspace } = this.#parts;
    const set = await useWorkspace((workspace) => workspace.changesSoFar());
    const found = await useWorkspace(async (workspace) => workspace.testChangesIn(set));
    const open = found.filter(({ change }) => change.weakens && !change.asked);
    const requests = this.#quotedRequestsFor(open.map(({ topic }) => topic));
    for (const [place, one] of open.entries()) one.change = { ...one.change, asked: requests[place] };

    const unasked = open.filter(({ change }) => !change.asked);
    const isKnown = unasked.length === 0 || (isUnchanged && unasked.length === open.length);
    const files = isKnown ? undefined : unasked.map(({ restore }) => restore());
    const restored = files && (await this.#checks.inCopy("restored", record.plan.verify, set, files));
    const passesRestored = restored !== undefined && allPassed(restored);
    for (const one of isKnown ? [] : unasked) one.change = { ...one.change, passesRestored };
    return { testChanges: found.map(({ change }) => change), restored };
  }

  #quotedRequestsFor(topics: Topic[]): (string | undefined)[] {
    const { record, runs } = this.#parts;
    if (topics.length === 0) return [];
    const events = runs.folderOf(record.id).recoverEvents(0);
    const toldAt = events.findLastIndex((event) => event.type === "mend" && event.doubt === "weakened-tests");
    // Before it is told, a worker may quote its task for any reason.
    const replies = events.flatMap((event, place) => {
      if (event.type !== "reply" && event.type !== "report") return [];
      return toldAt >= 0 && place > toldAt ? event.text : (event.text.match(/\btask (?:says|asks)\b.*/gi) ?? []);
    });
    const callerTexts = [
      runs.store.task(record.id),
      ...this.#firstMessages,
      ...runs.store
        .attachments(record.id)
        .flatMap((input) => ("text" in input && !record.plan.rewrite ? input.text : [])),
      ...events.flatMap((event) => (event.type === "message" ? event.text : [])),
    ];
    return quotedRequests(replies.join("\n"), callerTexts, topics);
  }

  /** Finds out how the checks do without the change: for the final result, and for a check that seems unable to start. */
  async #explainFailures(results: Verification[], isFinal: boolean): Promise<Verification[]> {
    const { record, runs, useWorkspace, sandbox } = this.#parts;
    const task = runs.store.task(record.id);
    if (!isFinal && !results.some((result) => startFailureOf(result, task))) return results;

    const set = await useWorkspace((workspace) => workspace.changesSoFar());
    const bases = differencesOf(set).map(({ path, from }) => ({ path, to: from }));
    // The worker's servers would answer with its changes.
    if (isFinal && bases.length > 0) await sandbox("stop");
    const commands = record.plan.verify.slice(0, results.findLastIndex(({ exitCode }) => exitCode !== 0) + 1);
    const without = bases.length === 0 ? results : await this.#checks.inCopy("unchanged", commands, set, bases);
    const mayHaveBrokenIt = record.progress.commands.some(({ command }) => REMOVES_PACKAGES.test(command));
    return results.map((result, place) => {
      const other = without?.[place];
      if (result.exitCode === 0 || !other || mayHaveBrokenIt) return result;
      const cannotStart = startFailureOf(other, task) && startFailureOf(result, task);
      return { ...result, failsWithoutChange: other.exitCode !== 0, cannotStart };
    });
  }
}
