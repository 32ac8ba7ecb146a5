import type { AttemptSpec } from "../core/protocol/host.ts";
import type { WorkerEvent } from "../core/run/events.ts";
import { REPORT_TOOL } from "../core/run/report.ts";
import type { RunProcess, Verification } from "../core/run/run.ts";
import { describeFailures } from "../core/run/verdict.ts";
import { oneLine } from "../core/text/text.ts";
import type { Guard } from "../guard/guard.ts";
import { isBuildServer } from "../guard/sandbox/build-servers.ts";
import type { CallerTools } from "./tools/caller-tools.ts";

export const NUDGES = {
  writtenCall: "You wrote a tool call as text, so nothing ran. Make a real tool call, or give your answer.",
  onlyThought: "Your reply held only thinking. Make a tool call, or give your answer.",
};

export interface FinishLinks {
  spec: AttemptSpec;
  guard: Guard;
  caller: CallerTools;
  signal: AbortSignal;
  emit(event: WorkerEvent): void;
}

export function describeProcesses(processes: RunProcess[]): string {
  const worthNaming = processes.filter(({ command }) => command !== "" && !isBuildServer(command));
  const commands = new Set(worthNaming.map(({ command }) => oneLine(command, 80)));
  return [...commands].slice(0, 10).join("; ");
}

/** What stands between a worker's last word and the end of its attempt. */
export class Finish {
  readonly #links: FinishLinks;
  #mentionedLeftovers = false;
  #askedForReport = false;
  #hasNudged = false;
  #roundsLeft: number;

  constructor(links: FinishLinks) {
    this.#links = links;
    this.#roundsLeft = links.spec.mendRoundsLeft;
  }

  /** A worker that ended with no answer gets one more chance. */
  nudge(words: string | undefined, mayGoOn: boolean): string | undefined {
    if (this.#hasNudged || !mayGoOn) return undefined;
    this.#hasNudged = true;
    return words;
  }

  /** What the worker must be told before it can end, if anything. Without `mayGoOn` its work is only verified. */
  async next(answer: string, mayGoOn: boolean): Promise<string | undefined> {
    const { spec, guard, caller, emit } = this.#links;
    const leftovers =
      mayGoOn && !this.#mentionedLeftovers ? describeProcesses((await guard.sandbox?.leftovers()) ?? []) : "";
    if (leftovers !== "") {
      this.#mentionedLeftovers = true;
      return `These are still running, and will be ended when you finish: ${leftovers}\nIf your result depends on one, wait for it and give the result. If not, say only "Nothing to add."`;
    }

    const lacksReport = spec.plan.tools.includes(REPORT_TOOL) && !caller.hasReported && !caller.acceptAnswer(answer);
    if (lacksReport && mayGoOn && !this.#askedForReport) {
      this.#askedForReport = true;
      return `Your result has not been handed in. Call ${REPORT_TOOL} now, with valid arguments.`;
    }

    if (spec.plan.verify.length === 0) return undefined;
    const hasStrayWrites = await guard.workspace("inspect");
    // Its servers too may be running code that will not land.
    if (hasStrayWrites) await guard.sandbox?.stop();
    const dropped = hasStrayWrites ? await guard.workspace("reset") : [];
    await guard.workspace("check");
    const results = await this.#verify();
    if (results.every(({ exitCode }) => exitCode === 0) || !mayGoOn || this.#roundsLeft-- <= 0) return undefined;
    emit({ type: "mend" });
    caller.hasReported = false;
    return describeFailures(results, dropped);
  }

  async #verify(): Promise<Verification[]> {
    const { guard, signal, emit } = this.#links;
    let results = await this.#runChecks();
    let { again, doubt } = await guard.workspace("checked", { results });
    while (again) {
      if (again === "alone") results = await this.#runChecks();
      const latest = again === "alone" ? results : await guard.offline(() => this.#runChecks());
      // A check that failed on another run's server may pass by itself.
      if (latest?.every(({ exitCode }) => exitCode === 0)) results = latest;
      ({ again, doubt } = await guard.workspace("checked", { results: latest }));
    }
    if (signal.aborted) return [];
    const hasPassed = results.every(({ exitCode }) => exitCode === 0);
    const doubted = (one: Verification): Verification => ({
      ...one,
      exitCode: one.exitCode || 1,
      tail: `${one.tail}\n[${doubt}]`,
    });
    if (doubt) results = results.map((one) => (hasPassed || one.exitCode !== 0 ? doubted(one) : one));
    emit({ type: "verified", results });
    return results;
  }

  async #runChecks(): Promise<Verification[]> {
    const { spec, guard, signal, emit } = this.#links;
    const results: Verification[] = [];
    for (const command of spec.plan.verify) {
      if (signal.aborted) break;
      emit({ type: "verifying", command });
      results.push({ command, ...(await guard.check(command, { timeoutMs: spec.plan.checkTimeoutMs, signal })) });
    }
    return results;
  }
}
