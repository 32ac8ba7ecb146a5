import { DeputyError, messageOf } from "../../core/errors.ts";
import { type ApplyOptions, canResolve } from "../../core/protocol/apply-runs.ts";
import { type ApplySettings, type HeldBack, isComplete, type Landing } from "../../core/protocol/landing.ts";
import { asData } from "../../core/run/plan.ts";
import { labelOf, type Run } from "../../core/run/run.ts";
import { describeHeldBack } from "../../core/text/describe-landing.ts";
import { LONGEST_TIMER_MS } from "../../core/text/duration.ts";
import { formatList, plural, stripControls } from "../../core/text/text.ts";
import type { Deputy } from "../deputy.ts";
import { bytesOf, clipBytes, largest } from "./fit.ts";
import { asArgument, inToolTerms } from "./wording.ts";

/** For the hunks and outputs of one landing together, so that its next steps are not cut off. */
const DETAIL_BYTES = 3600;
/** `describeHeldBack` keeps this much of a check's output, and the frame's opening has to be in it. */
const OUTPUT_CHARS = 1500;

type Named = Pick<Run, "id" | "name">;

interface Told {
  note: string;
  isError: boolean;
  /** The ids of the runs that did not land. */
  heldBack?: string[];
  /** Those of them that their workers can be asked to mend, and those that build on these. */
  resolvable?: string[];
}

interface OpenLanding {
  ids: string[];
  result: Promise<Told>;
  stop: AbortController;
  hasEnded?: true;
  /** Tells the call that waits for it now. */
  onPause?(note: string): void;
}

/** One parent's landings. A check or a resolve can outlast a call, and a later call then collects the result. */
export class Landings {
  readonly #open = new Set<OpenLanding>();

  /** The landing of any of these runs whose result the parent has not had. */
  find(runs: Named[]): OpenLanding | undefined {
    return [...this.#open].find(({ ids }) => runs.some(({ id }) => ids.includes(id)));
  }

  start(deputy: Deputy, runs: Named[], settings: ApplySettings, signal: AbortSignal | undefined): OpenLanding {
    const onPause = (run: Run, reason: string): void => landing.onPause?.(`${labelOf(run)} is ${reason}. `);
    const stop = new AbortController();
    const over = AbortSignal.any([stop.signal, signal ?? []].flat());
    const result = applyAndTell(deputy, runs, { ...settings, signal: over, onPause }, true).finally(() => {
      landing.hasEnded = true;
    });
    const landing: OpenLanding = { ids: runs.map(({ id }) => id), result, stop };
    this.#open.add(landing);
    return landing;
  }

  /** Returns when the landing has ended, a provider has paused it, or the time is up. */
  async wait(landing: OpenLanding, timeoutMs: number): Promise<Told> {
    const early = Promise.withResolvers<string>();
    landing.onPause = early.resolve;
    const timer = setTimeout(early.resolve, Math.min(timeoutMs, LONGEST_TIMER_MS), "");
    const told = await Promise.race([landing.result, early.promise]);
    clearTimeout(timer);
    if (typeof told !== "string") {
      this.#open.delete(landing);
      return told;
    }
    return {
      note: `${told}The landing goes on. For its result, call with jobId "${landing.ids.join()}".`,
      isError: false,
    };
  }

  /** Stops the landing if it is still going, and gives its result. */
  end(landing: OpenLanding): Promise<Told> {
    this.#open.delete(landing);
    landing.stop.abort(new DeputyError("The landing was stopped. Any run that had landed by then stays applied."));
    return landing.result;
  }
}

/** Hunks and a check's output hold a worker's words, which must not pass for Deputy's. */
function framed(one: HeldBack, _place: number, all: HeldBack[]): HeldBack {
  const { reason, detail } = one;
  const share = DETAIL_BYTES / Math.min(all.length, 5);
  if (reason === "conflict" && detail.includes("\n"))
    return { ...one, detail: asData("conflict", {}, clipBytes(detail, share)) };
  const output = detail.trimEnd();
  const tail = (length: number): string => asData("output", {}, output.slice(-1 - length).toWellFormed());
  const fits = (text: string): boolean => text.length <= OUTPUT_CHARS && bytesOf(text) <= share;
  return reason === "check" ? { ...one, detail: largest(OUTPUT_CHARS, tail, fits) } : one;
}

/** A hook may print a worker's files. */
const withFramedError = <T extends { error?: string }>(commit: T): T =>
  commit.error?.includes("\n") ? { ...commit, error: asData("output", {}, commit.error) } : commit;

/** Applies runs, and words the result for a front end that has no flags. */
export async function applyAndTell(
  deputy: Deputy,
  runs: Named[],
  settings: ApplyOptions = {},
  isForModel = false,
): Promise<Told> {
  const spell = isForModel ? asArgument : String;
  try {
    const landing = await deputy.apply(runs, settings);
    const { notes = [], verification = [], commits = [], heldBack } = landing;
    const lines = [
      headlineOf(runs, landing, "nothing is left to apply.", "applied"),
      ...(verification.length > 0
        ? [`Together they passed: ${formatList(verification.map(({ command }) => command))}`]
        : []),
      ...commits.flatMap(({ run, commit }) => (commit ? `${run} is commit ${commit.slice(0, 7)}.` : [])),
      ...notes,
      ...describeHeldBack(
        isForModel ? { ...landing, heldBack: heldBack?.map(framed), commits: commits.map(withFramedError) } : landing,
        spell,
      ),
    ];
    const resolvable = heldBack?.some(canResolve)
      ? heldBack.filter((one) => canResolve(one) || one.reason === "stack")
      : [];
    return {
      ...{ note: lines.join("\n"), isError: !isComplete(landing) },
      ...{ heldBack: heldBack?.map(({ run }) => run), resolvable: resolvable.map(({ run }) => run) },
    };
  } catch (error) {
    // An error is one line, unless a command's output follows it.
    const [cause = "", output] = stripControls(messageOf(error)).split(/(?<=:)\n(.*)/s);
    const shown = output && isForModel ? asData("output", {}, output) : output;
    return { note: [inToolTerms(cause, spell), shown].filter(Boolean).join("\n"), isError: true };
  }
}

export async function undoAndTell(deputy: Deputy, runs: Run[]): Promise<Told> {
  const landing = await deputy.undo(runs);
  const isOut = runs.every(({ unapplied, undone }) => unapplied && !undone);
  const staying = await sourcesOf(deputy, runs, "applied");
  const lines = [
    headlineOf(
      runs,
      landing,
      isOut ? "not applied, so there is nothing to undo." : "nothing is left to undo.",
      "undone",
    ),
    ...(landing.notes ?? []),
    ...describeHeldBack(landing, asArgument),
    landing.conflicts.length > 0 && "Take those later changes back first, or revert by hand what the run's diff shows.",
    landing.changed.length > 0 && "If these changes were committed after the run, that commit stays.",
    staying && `The work that it builds on is still applied: jobId "${staying}".`,
  ];
  return { note: lines.filter(Boolean).join("\n"), isError: !isComplete(landing) };
}

/** The ids of the other runs that these build on and whose work is in that state, as a `jobId`. */
export async function sourcesOf(deputy: Deputy, runs: Run[], state: "applied" | "unapplied"): Promise<string> {
  const ids = runs.flatMap(({ stackedOn = [] }) => stackedOn).filter((id) => !runs.some((run) => run.id === id));
  const sources = await deputy.glance({ runs: ids });
  return sources.flatMap((run) => (run[state] ? run.id : [])).join();
}

function headlineOf(runs: Named[], landing: Landing, ifNothing: string, done: string): string {
  const files = [...new Set(landing.changed.map(({ path }) => path))];
  const nothing = isComplete(landing) ? ifNothing : `not ${done}.`;
  const result = files.length > 0 ? `${done} ${plural(files.length, "file")}: ${formatList(files)}` : nothing;
  return `${formatList(runs.map(labelOf))}: ${result}`;
}
