import { DeputyError, messageOf } from "../../core/errors.ts";
import type { SteerReceipt } from "../../core/protocol/api.ts";
import type { ParentLimits } from "../../core/protocol/setup.ts";
import { describeToolCall } from "../../core/run/events.ts";
import { answersOf, labelOf, type Run } from "../../core/run/run.ts";
import { detailOf } from "../../core/text/describe-run.ts";
import { formatList, oneLine } from "../../core/text/text.ts";
import { steadyNow } from "../../system/clock.ts";
import type { Deputy } from "../deputy.ts";
import { type Answer, answerText, MAX_ANSWER_BYTES } from "./answer.ts";
import { type Job, jobOf } from "./job.ts";
import { Landings, sourcesOf, undoAndTell } from "./landings.ts";
import { type OwnRuns, overview } from "./overview.ts";
import { ACTIONS, type Arguments, startsWork, type Task, tasksOf } from "./request.ts";
import { inToolTerms } from "./wording.ts";

/** With more runs than this, a check-in says only what each is doing now. */
const MOST_WITH_LAST_TOOLS = 8;

export const RECEIPTS: Record<SteerReceipt["delivery"], string> = {
  queued: "The message is queued: the worker reads it after its current step.",
  delivered: "The message was delivered.",
  resumed: "The run had ended, so the message started a new attempt.",
};

/** What a front end lends to one call. */
export interface Parent {
  deputy: Deputy;
  signal?: AbortSignal;
  /** When the call must have returned, by `steadyNow`. */
  deadline?: number;
  /** Whether the abort of `signal` is the user's wish to stop the runs that this call started. */
  cancelsOnAbort(): boolean;
  /** The call has set these runs going. */
  onWork(runs: Run[]): void;
  conversation?(): object[];
  /** A parent that cannot tell which runs are its own is shown those of its project. */
  own?: OwnRuns;
  /** The parent is told when its runs end, so it need not wait for them. */
  getsNotices?: boolean;
  /** The user's own commands have no budget and no bound on their number. */
  isUser?: boolean;
}

export interface Delegated extends Answer {
  text: string;
  /** The most bytes that a result may have. */
  limit: number;
  /** Whether the call named several runs, even if only one is there. */
  isBatch: boolean;
  /** The ids of the runs that a landing has held back. */
  heldBack?: string[];
  isError: boolean;
}

/** The `delegate` tool, for one parent. */
export class Delegator {
  #startedThisTurn = 0;
  /** A parent uses the same names again and again, and means its latest. */
  readonly #ids = new Map<string, string>();
  readonly #landings = new Landings();
  /** The runs that the parent wants to wait for. It answers the question of any other run and goes on. */
  readonly #foreground = new Set<string>();
  /** How many turns each run had taken when the parent last got its answer. */
  readonly #heard = new Map<string, number>();

  beginTurn(): void {
    this.#startedThisTurn = 0;
  }

  async call(call: Arguments, parent: Parent): Promise<Delegated> {
    const limits = await parent.deputy.parentLimits();
    const limit = Math.min(MAX_ANSWER_BYTES, Math.max(1000, limits.maxOutputBytes));
    const ids = [...new Set(call.jobId?.split(",").map((reference) => this.idOf(reference)))];
    const starts = startsWork(call);
    const work: Promise<Partial<Delegated>> = starts
      ? this.#start(call, parent, limits)
      : ids.length > 0
        ? this.#control({ ...call, after: call.after?.map((name) => this.idOf(name)) }, ids, parent, limits)
        : overview(parent.deputy, parent.own, limit, call.offset).then((note) => ({ notes: [note] }));
    const done = await work.catch((error) => {
      // The user's commands take the command line's flags.
      if (error instanceof Error && !parent.isUser) error.message = inToolTerms(messageOf(error));
      throw error;
    });
    const answer = { notes: [], jobs: [], offset: starts ? 0 : call.offset, getsNotices: parent.getsNotices, ...done };
    if (!call.diff) this.#hear(answer.jobs);
    const hasFailed = (job: Job): boolean => job.state === "ended" && job.outcome !== "done";
    return {
      isError: answer.jobs.length > 0 && answer.jobs.every(hasFailed) && !call.cancel && !call.diff,
      ...answer,
      limit,
      text: answerText(answer, limit),
      isBatch: call.tasks !== undefined || ids.length > 1 || answer.jobs.length > 1,
    };
  }

  /** The parent was told of these runs by a notice, so it is not waiting for them. */
  noticed(runs: Run[]): void {
    for (const { id } of runs) this.#foreground.delete(id);
    this.#hear(runs);
  }

  idOf(reference: string): string {
    return this.#ids.get(reference) ?? reference;
  }

  #hear(runs: Run[]): void {
    for (const { id, state, turns } of runs) if (state === "ended") this.#heard.set(id, turns);
  }

  /** The runs as they are now, without the answers that the parent has had. A wait marks them as collected. */
  async #newsOf(deputy: Deputy, runs: Run[]): Promise<Job[]> {
    return (await deputy.wait(runs, { timeoutMs: 0 })).map((run) => {
      const heard = this.#heard.get(run.id);
      if (heard === undefined) return jobOf(run);
      const news = heard === run.turns ? { text: "", report: undefined } : { text: answersOf(run).newest };
      return jobOf({ ...run, ...news, replyAt: undefined });
    });
  }

  async #start(call: Arguments, parent: Parent, limits: ParentLimits): Promise<Partial<Delegated>> {
    const { deputy, signal, isUser } = parent;
    const isFlow = (call.flow ?? call.script) !== undefined;
    const tasks: Task[] = isFlow ? [{ name: call.name }] : tasksOf(call);
    const counted = isUser ? 0 : tasks.reduce((sum, { bestOf, models }) => sum + (bestOf ?? models?.length ?? 1), 0);
    const allowed = limits.maxDelegationsPerTurn;
    const left = allowed - this.#startedThisTurn;
    if (counted > Math.max(0, left)) {
      const rule = `composition.maxDelegationsPerTurn allows ${allowed} runs for each user prompt`;
      throw new DeputyError(
        `Nothing was started: ${rule}, and ${left} are left. Merge tasks, or do the rest yourself.`,
      );
    }
    this.#startedThisTurn += counted;
    const ownNames = new Set(tasks.map(({ name }) => name));
    const members = tasks.map(({ after = [], ...task }) => ({
      ...task,
      after: after.map((name) => (ownNames.has(name) ? name : this.idOf(name))),
      ...(task.base && !ownNames.has(task.base) && { base: this.idOf(task.base) }),
      signal,
      fromParent: true,
    }));
    const { background, timeoutMs, offset, ...settings } = call;
    const forModel = isUser ? {} : { fromParent: true, maxSteps: limits.maxFlowSteps };
    const starting = isFlow
      ? deputy.startFlow({ ...settings, ...forModel, signal }).then((run) => [run])
      : deputy.startGroup(members, parent.conversation);
    const runs = await starting.catch((error) => {
      this.#startedThisTurn -= counted;
      throw error;
    });
    for (const [place, { name }] of tasks.entries()) if (name) this.#ids.set(name, runs[place]?.id ?? name);

    parent.onWork(runs);
    if (call.background) return { jobs: runs.map(jobOf) };
    for (const { id } of runs) this.#foreground.add(id);
    const waited = await waitOrPause(
      parent,
      runs.map(({ id }) => id),
      patienceOf(call, parent, limits),
    ).catch((error) => {
      if (!signal?.aborted) throw error;
      return parent.cancelsOnAbort() ? deputy.cancel(runs) : deputy.get(runs);
    });
    return { jobs: await checkIn(deputy, waited) };
  }

  async #control(call: Arguments, ids: string[], parent: Parent, limits: ParentLimits): Promise<Partial<Delegated>> {
    const { deputy } = parent;
    // A wrong id stops the call before it has done anything.
    const runs = await deputy.get(ids, { surely: true });
    const open = this.#landings.find(runs);
    const isOtherAction = call.message ?? call.after ?? ACTIONS.some((key) => key !== "apply" && call[key]);
    if (!open || call.message) return await this.#act(call, runs, parent, limits);

    // The result of an open landing comes first. Only a cancel stops it.
    if (!call.cancel) {
      const patience = !call.apply && call.timeoutMs === 0 ? 0 : patienceOf(call, parent, limits);
      const { note, isError, heldBack } = await this.#landings.wait(open, isOtherAction ? 0 : patience);
      const isNew = isOtherAction || (call.apply && runs.some(({ id }) => !open.ids.includes(id)));
      if (!isNew || !open.hasEnded) {
        const notes = [note, ...(isNew ? ["That landing must end first, so this call did nothing."] : [])];
        return {
          notes: [notes.join("\n")],
          jobs: await this.#newsOf(deputy, runs),
          heldBack,
          isError: isError || Boolean(isNew),
          isLanding: true,
        };
      }
    }
    const { note } = await this.#landings.end(open);
    const result = await this.#act(call, runs, parent, limits);
    return { ...result, notes: [[`Before this call: ${note}`, ...(result.notes ?? [])].join("\n")] };
  }

  async #act(call: Arguments, runs: Run[], parent: Parent, limits: ParentLimits): Promise<Partial<Delegated>> {
    const { deputy, signal } = parent;
    const { force, verify, resolve, markers, commit } = call;
    if (call.diff) return await diffsOf(deputy, runs);
    if (call.undo || call.apply) {
      const landing =
        call.apply && this.#landings.start(deputy, runs, { force, verify, resolve, markers, commit }, signal);
      const { note, ...told } = await (landing
        ? this.#landings.wait(landing, patienceOf(call, parent, limits))
        : undoAndTell(deputy, runs));
      return { notes: [note], jobs: await this.#newsOf(deputy, runs), ...told, isLanding: true };
    }
    // A landing that has ended says nothing about the work that this message starts.
    const open = this.#landings.find(runs);
    if (open?.hasEnded) await this.#landings.end(open);
    const isAside = call.message && runs.every(({ id, state }) => state === "asking" && !this.#foreground.has(id));
    const background = call.background || Boolean(isAside);
    if (background) for (const { id } of runs) this.#foreground.delete(id);
    else if (call.message ?? call.after)
      for (const { id, state } of runs) if (state === "ended") this.#foreground.add(id);
    return await control({ ...call, background }, runs, parent, limits);
  }
}

async function diffsOf(deputy: Deputy, runs: Run[]): Promise<Partial<Delegated>> {
  const withDiff = async (run: Run): Promise<Job> => ({
    ...jobOf(run),
    diff: String(await deputy.diff(run, { masked: true })) || "It changed nothing.",
  });
  const below = await sourcesOf(deputy, runs, "unapplied");
  const notes = below
    ? [`An apply also lands the work that this builds on, which is not shown: jobId "${below}".`]
    : [];
  return { notes, jobs: await Promise.all(runs.map(withDiff)) };
}

/** How long a call waits for what it has set going. */
function patienceOf(
  { timeoutMs }: Arguments,
  parent: Parent,
  { defaultTimeoutMs, maxTimeoutMs }: ParentLimits,
): number {
  const budget = Math.min(timeoutMs || defaultTimeoutMs || Infinity, maxTimeoutMs || Infinity);
  return parent.isUser ? (timeoutMs ?? Infinity) : within(parent, budget);
}

const within = ({ deadline = Infinity }: Parent, ms: number): number => Math.min(ms, deadline - steadyNow());

/** Also returns when a provider pauses a run, unless that was so in `known`: a parent that waits again means it. */
async function waitOrPause(
  { deputy, signal }: Parent,
  ids: string[],
  timeoutMs: number,
  known: Run[] = [],
): Promise<Run[]> {
  const paused = new AbortController();
  const onPause = (_run: Run, reason: string): void => {
    if (!known.some((run) => detailOf(run) === reason)) paused.abort();
  };
  const over = signal ? AbortSignal.any([signal, paused.signal]) : paused.signal;
  return await deputy.wait(ids, { signal: over, timeoutMs, onPause }).catch((error) => {
    if (!paused.signal.aborted) throw error;
    return deputy.wait(ids, { signal, timeoutMs: 0 });
  });
}

async function control(
  call: Arguments,
  runs: Run[],
  parent: Parent,
  limits: ParentLimits,
): Promise<Partial<Delegated>> {
  const { deputy } = parent;
  const ids = runs.map(({ id }) => id);
  if (call.cancel) return { jobs: (await deputy.cancel(runs)).map(jobOf) };
  if (call.discard) {
    const cleaned = await deputy.discard(runs);
    const notes = cleaned.map(({ run, left }) => `${run}: ${inToolTerms(left ?? "discarded.")}`);
    return { notes, isError: cleaned.some(({ left }) => left) };
  }
  if (call.wrap) await Promise.all(runs.map((run) => deputy.wrap(run)));

  const { message, after, model, verify } = call;
  const earlier = after ? await waitOrPause(parent, after, patienceOf(call, parent, limits)) : [];
  const unfinished = earlier.filter(({ state }) => state !== "ended");
  if (unfinished.length > 0) {
    const note = `Nothing was handed over, because ${formatList(unfinished.map(labelOf))} has not ended. Repeat this call.`;
    return { notes: [note], jobs: await checkIn(deputy, unfinished) };
  }
  // Only a resume can change a run's model or its checks. A flow has no worker to read a message, and just goes on.
  const areEndedFlows = runs.every(({ flow, state }) => flow && state === "ended");
  const resumes = after ?? model ?? verify ?? (areEndedFlows ? message : undefined);
  const live = !after && resumes && runs.find(({ state }) => state !== "ended");
  if (live)
    throw new DeputyError(
      `Nothing was sent: ${labelOf(live)} has not ended, so its ${model ? "model" : "verify"} cannot change. Leave that out, or cancel the run first.`,
    );
  const followUp = { text: areEndedFlows ? undefined : message, after, model, verify };
  if (resumes) parent.onWork(await Promise.all(runs.map((run) => deputy.resume(run, followUp))));
  const receipts = message && !resumes ? await Promise.all(runs.map((run) => deputy.steer(run, message))) : [];
  parent.onWork(receipts.filter(({ delivery }) => delivery === "resumed").map(({ run }) => run));
  const notes = receipts.map(({ run, delivery }) => `${labelOf(run)}: ${RECEIPTS[delivery]}`);
  if (message && areEndedFlows) notes.push("A flow reads no message. Its script ran again, and reused what it could.");
  const onlySteered = message && !resumes && receipts.every(({ delivery }) => delivery === "queued");
  // Beside an action a zero is filler, and only alone does it ask for a peek.
  const asked = message || after || call.wrap ? call.timeoutMs || undefined : call.timeoutMs;
  const budget = asked ?? (call.background || onlySteered ? 0 : undefined);
  const waited =
    budget === undefined
      ? await untilQuiet(parent, runs, limits.checkIntervalMs || Infinity)
      : await waitOrPause(parent, ids, within(parent, Math.min(budget, limits.maxTimeoutMs || Infinity)), runs);
  return { notes, jobs: await checkIn(deputy, waited) };
}

async function untilQuiet(parent: Parent, known: Run[], quietMs: number): Promise<Run[]> {
  const ids = known.map(({ id }) => id);
  for (let timeoutMs = quietMs; ; ) {
    const runs = await waitOrPause(parent, ids, within(parent, timeoutMs), known);
    timeoutMs = quietMs - Math.min(...runs.map((run) => (run.state === "running" ? run.quietForMs : Infinity)));
    if (!(within(parent, timeoutMs) > 0) || runs.some((run) => run.state === "asking" || run.pause)) return runs;
  }
}

function checkIn(deputy: Deputy, runs: Run[]): Promise<Job[]> {
  const working = runs.filter((run) => run.state === "running");
  const withTools = async (run: Run): Promise<Job> => {
    if (run.state !== "running" || working.length > MOST_WITH_LAST_TOOLS) return jobOf(run);
    const calls: string[] = [];
    for await (const event of deputy.events(run, { follow: false }))
      if (event.type === "tool_start") calls.push(oneLine(describeToolCall(event.tool, event.args), 100));
    return { ...jobOf(run), lastTools: calls.slice(-3) };
  };
  return Promise.all(runs.map(withTools));
}
