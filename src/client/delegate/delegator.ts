import { DeputyError } from "../../core/errors.ts";
import type { SteerReceipt } from "../../core/protocol/api.ts";
import type { ParentLimits } from "../../core/protocol/setup.ts";
import { describeToolCall } from "../../core/run/events.ts";
import { labelOf, type Run } from "../../core/run/run.ts";
import { detailOf, statusOf } from "../../core/text/describe-run.ts";
import { formatList, oneLine } from "../../core/text/text.ts";
import { steadyNow } from "../../system/clock.ts";
import type { Deputy } from "../deputy.ts";
import { type Answer, answerText, type Job, jobOf, MAX_ANSWER_BYTES } from "./answer.ts";
import { Landings } from "./landings.ts";
import { type Arguments, tasksOf } from "./request.ts";

/** With more runs than this, a check-in says only what each is doing now. */
const MOST_WITH_LAST_TOOLS = 8;
const MOST_LISTED = 15;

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
  /** The user's own commands have no budget and no bound on their number. */
  isUser?: boolean;
}

export interface Delegated extends Answer {
  text: string;
  /** Whether the call named several runs, even if only one is there. */
  isBatch: boolean;
  isError: boolean;
}

/** The `delegate` tool, for one parent. */
export class Delegator {
  #startedThisTurn = 0;
  /** A parent uses the same names again and again, and means its latest. */
  readonly #ids = new Map<string, string>();
  readonly #landings = new Landings();

  beginTurn(): void {
    this.#startedThisTurn = 0;
  }

  async call(call: Arguments, parent: Parent): Promise<Delegated> {
    const limits = await parent.deputy.parentLimits();
    const ids = [...new Set(call.jobId?.split(",").map((reference) => this.idOf(reference)))];
    const starts = call.task ?? call.tasks ?? call.packet;
    const work = starts
      ? this.#start(call, parent, limits)
      : ids.length > 0
        ? this.#control({ ...call, after: call.after?.map((name) => this.idOf(name)) }, ids, parent, limits)
        : overview(parent.deputy);
    const answer = { notes: [], jobs: [], ...(await work) };
    const hasFailed = (job: Job): boolean => job.state === "ended" && job.outcome !== "done" && !call.cancel;
    return {
      isError: answer.jobs.length > 0 && answer.jobs.every(hasFailed),
      ...answer,
      text: answerText(answer, Math.min(MAX_ANSWER_BYTES, Math.max(1000, limits.maxOutputBytes))),
      isBatch: call.tasks !== undefined || ids.length > 1 || answer.jobs.length > 1,
    };
  }

  idOf(reference: string): string {
    return this.#ids.get(reference) ?? reference;
  }

  async #start(call: Arguments, parent: Parent, limits: ParentLimits): Promise<Partial<Delegated>> {
    const { deputy, signal, isUser } = parent;
    const tasks = tasksOf(call);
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
      signal,
      fromParent: true,
    }));
    const runs = await deputy.startGroup(members, parent.conversation).catch((error) => {
      this.#startedThisTurn -= counted;
      throw error;
    });
    for (const [place, { name }] of tasks.entries()) if (name) this.#ids.set(name, runs[place]?.id ?? name);

    parent.onWork(runs);
    if (call.background) return { jobs: runs.map(jobOf) };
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
    const { deputy, signal } = parent;
    // A wrong id stops the call before it has done anything.
    const runs = await deputy.get(ids, { surely: true });
    const { force, verify, resolve, markers, commit } = call;
    const open = this.#landings.find(runs);
    const isOtherAction = call.cancel ?? call.discard ?? call.wrap ?? call.message ?? call.after;
    if (open && isOtherAction) this.#landings.forget(open);
    if (isOtherAction || !(open ?? call.apply)) return await control(call, runs, parent, limits);

    const landing = open ?? this.#landings.start(deputy, runs, { force, verify, resolve, markers, commit }, signal);
    const isPeek = !call.apply && call.timeoutMs === 0;
    const { note, isError } = await this.#landings.wait(landing, isPeek ? 0 : patienceOf(call, parent, limits));
    const isEarlier = open && call.apply;
    const notes = [...(isEarlier ? ["This is about the earlier apply, so this call started none."] : []), note];
    const jobs = (await deputy.get(runs)).map((run) => jobOf({ ...run, text: "", report: undefined }));
    return { notes: [notes.join("\n")], jobs, isError };
  }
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
  if (call.discard)
    return { notes: (await deputy.discard(runs)).map(({ run, left }) => `${run}: ${left ?? "discarded."}`) };
  if (call.wrap) await Promise.all(runs.map((run) => deputy.wrap(run)));

  const { message, after } = call;
  const earlier = after ? await waitOrPause(parent, after, patienceOf(call, parent, limits)) : [];
  const unfinished = earlier.filter(({ state }) => state !== "ended");
  if (unfinished.length > 0) {
    const note = `Nothing was handed over, because ${formatList(unfinished.map(labelOf))} has not ended. Repeat this call.`;
    return { notes: [note], jobs: await checkIn(deputy, unfinished) };
  }
  if (after) parent.onWork(await Promise.all(runs.map((run) => deputy.resume(run, { text: message, after }))));
  const receipts = message && !after ? await Promise.all(runs.map((run) => deputy.steer(run, message))) : [];
  parent.onWork(receipts.filter(({ delivery }) => delivery === "resumed").map(({ run }) => run));
  const notes = receipts.map(({ run, delivery }) => `${labelOf(run)}: ${RECEIPTS[delivery]}`);
  const onlySteered = message && !after && receipts.every(({ delivery }) => delivery === "queued");
  // Beside an action a zero is filler, and only alone does it ask for a peek.
  const asked = message || call.wrap ? call.timeoutMs || undefined : call.timeoutMs;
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

async function overview(deputy: Deputy): Promise<Partial<Delegated>> {
  const usable = (await deputy.agents()).agents.filter((agent) => !agent.error);
  const runs = await deputy.glance({ runs: (await deputy.outstanding()).slice(-MOST_LISTED) });
  const jobs = runs.map((run) => oneLine(`jobId ${run.id} ${statusOf(run)}: ${run.task}`, 100));
  const room = Math.floor(MAX_ANSWER_BYTES / usable.length) - 50;
  const lines = usable.map(
    ({ name, access, description }) =>
      `${oneLine(name, 60)} (${access}) ${room > 10 ? oneLine(description, room) : ""}`,
  );
  const waiting = jobs.length > 0 ? ["Runs that are going or not yet collected:", ...jobs] : [];
  return {
    notes: ["Nothing was started: give task, tasks or jobId.", ...waiting, "Agents, with their access:", ...lines],
  };
}
