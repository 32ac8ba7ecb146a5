import type { Deputy, Landing, Run, RunOptions } from "../client/index.ts";
import { DeputyError } from "../core/errors.ts";
import { isComplete } from "../core/protocol/landing.ts";
import { labelOf } from "../core/run/run.ts";
import { statusOf } from "../core/text/describe-run.ts";
import { type DemoProject, runTests } from "../demo/demo-project.ts";
import { CHECK, CONFLICT, FIXES, REVIEW_TASK } from "../demo/story.ts";
import { printLanding } from "./landing-report.ts";
import { withLiveTable } from "./live-table.ts";
import { type JsonFlag, note, paint, print, printText } from "./output.ts";
import { notePause, reportResults, waitOrCancel } from "./results.ts";

const DIFF = /^diff --git /m;
/** The count of tests in the summary of either of Node's reporters. */
const TESTS_RAN = /\btests [1-9]/;

type Settings = JsonFlag & { model?: string; signal: AbortSignal };

/** Plays the demo step by step, and stops at the first step that did not really happen. */
export class Demo {
  readonly #deputy: Deputy;
  readonly #repository: string;
  readonly #settings: Settings;
  readonly #runs = new Map<string, Run>();
  #step = "";

  constructor({ deputy, repository }: DemoProject, settings: Settings) {
    this.#deputy = deputy;
    this.#repository = repository;
    this.#settings = settings;
  }

  get runs(): Run[] {
    return [...this.#runs.values()];
  }

  async play(): Promise<void> {
    const { model, json } = this.#settings;

    this.#begin("1. Fix", "Two workers each take a bug, at the same time, in worktrees of their own.");
    const fixes = await this.#run(
      FIXES.map(({ name, task }) => ({ name, task, agent: "fixer", worktree: true, verify: [CHECK] })),
    );
    for (const run of fixes) this.#require(run.unapplied, `${labelOf(run)} changed nothing.`);

    this.#begin("2. Review", "A reviewer gets each fixer's files, and runs the tests on them.");
    const reviews = await this.#run(
      fixes.map(({ id, name }) => ({ name: `review-${name}`, task: REVIEW_TASK, agent: "reviewer", after: [id] })),
    );
    for (const run of reviews) {
      this.#require(await this.#hasSeen(run, DIFF), `${labelOf(run)} saw no change.`);
      this.#require(await this.#hasSeen(run, TESTS_RAN), `${labelOf(run)} got no results from the tests.`);
    }

    this.#begin("3. Land", `deputy apply ${fixes.map(labelOf).join(" ")} --verify "${CHECK}" --resolve`);
    const landing = await this.#land(fixes.map(({ id }) => id));
    const resumed = this.runs.filter(({ attempt }) => attempt > 1);
    if (!json && resumed.length > 0) {
      note(`${resumed.map(labelOf).join(" and ")} could not land as it was, so its worker got it back.`);
      reportResults(resumed, {});
    }
    if (!json && !isComplete(landing)) printLanding(landing, "apply", {});
    this.#require(isComplete(landing), "A change was held back.");
    this.#require(landing.verification?.length, "The combined check did not run.");
    const hasSeenConflict = await Promise.all(resumed.map((run) => this.#hasSeen(run, CONFLICT)));
    // A real model may write fixes that merge by themselves.
    this.#require(model || hasSeenConflict.includes(true), "No worker got a conflict to resolve.");

    this.#begin("4. Result", "This landed in the checkout, after Deputy had checked the changes together.");
    if (!json) printLanding(landing, "apply", {});
    const { passed, output } = runTests(this.#repository);
    if (!json) printText(`\n$ ${CHECK}\n${output}`);
    this.#require(passed, "The tests fail in the checkout.");
  }

  #begin(step: string, text: string): void {
    this.#settings.signal.throwIfAborted();
    this.#step = step;
    const stream = this.#settings.json ? process.stderr : process.stdout;
    print(["", `${paint("cyan", paint("bold", `${step}:`, stream), stream)} ${text}`, ""], stream);
  }

  #require(hasHappened: unknown, otherwise: string): void {
    this.#settings.signal.throwIfAborted();
    if (!hasHappened) throw new DeputyError(`The demo failed at "${this.#step}". ${otherwise}`, "service");
  }

  async #run(tasks: RunOptions[]): Promise<Run[]> {
    const { model, json, signal } = this.#settings;
    const ids = (await this.#deputy.startGroup(tasks.map((task) => ({ ...task, model })))).map(({ id }) => id);
    const runs = await waitOrCancel(this.#deputy, ids, signal);
    for (const run of runs) this.#runs.set(run.id, run);
    if (!json) reportResults(runs, {});
    for (const run of runs) this.#require(statusOf(run) === "done", `${labelOf(run)} is ${statusOf(run)}.`);
    return runs;
  }

  async #land(ids: string[]): Promise<Landing> {
    const deputy = this.#deputy;
    const { signal } = this.#settings;
    const applying = deputy.apply(ids, { verify: [CHECK], resolve: true, onPause: notePause, signal });
    const landing = await withLiveTable(deputy, ids, applying).finally(() => signal.aborted && deputy.cancel(ids));
    for (const run of await deputy.get(ids)) this.#runs.set(run.id, run);
    return landing;
  }

  /** Looks at what the run's tools gave, since an answer could claim anything. */
  async #hasSeen(run: Run, pattern: RegExp): Promise<boolean> {
    const events = await Array.fromAsync(this.#deputy.events(run, { follow: false }));
    return events.some((event) => event.type === "tool_end" && pattern.test(event.output));
  }
}
