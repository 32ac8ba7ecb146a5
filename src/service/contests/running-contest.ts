import { hash } from "node:crypto";
import { messageOf } from "../../core/errors.ts";
import { labelOf, type Verdict } from "../../core/run/run.ts";
import { coalesce } from "../../system/locks.ts";
import { type AdmissionParts, Planning, planRun, startPlanned } from "../runs/admission.ts";
import { CANCELLED, verdictOnError } from "../runs/attempt-verdicts.ts";
import type { Environment } from "../runs/environment.ts";
import type { Activity, Job } from "../runs/executor.ts";
import type { GroupExecution } from "../runs/group-executor.ts";
import { questionOf, type RunRecord } from "../runs/record.ts";
import { judgeSubmissionFor, pickOf } from "./judge.ts";
import { activeMembersOf, hasPassed, isJudge, isLive, resultOf } from "./members.ts";
import { pickWinner, type Winner } from "./pick-winner.ts";
import { freeName } from "./plan-contest.ts";

const noWinner = (error: string): Verdict => ({ outcome: "failed", endReason: "no-winner", error });
const verdictOf = ({ status }: RunRecord): Verdict | undefined => ("verdict" in status ? status.verdict : undefined);

/** Each step follows from the stored runs alone, so another service can take a contest up anywhere. */
export class RunningContest implements GroupExecution {
  readonly #parts: AdmissionParts;
  readonly #job: Job;
  readonly #over = new AbortController();
  readonly #watched = new Set<string>();

  constructor(parts: AdmissionParts, job: Job) {
    this.#parts = parts;
    this.#job = job;
  }

  begin(): void {
    void this.sync();
  }

  activity(): Activity {
    const activities = this.#live().map((member) => this.#parts.lifecycle.activityOf(member));
    const [{ waitingFor, pause } = {}] = activities;
    return { waitingFor, pause: activities.every((one) => one.pause) ? pause : undefined };
  }

  sync(): Promise<void> {
    const { record } = this.#job;
    return coalesce(`contest ${record.id} ${record.attempt}`, async () => {
      try {
        if (!this.#over.signal.aborted) await this.#step();
      } catch (error) {
        this.#end(verdictOnError(record, error));
      }
    });
  }

  /** Resolves when a step that is under way has ended. */
  letGo(): Promise<void> {
    this.#over.abort();
    return this.sync();
  }

  async #step(): Promise<void> {
    const { runs, lifecycle } = this.#parts;
    const { record } = this.#job;
    const members = activeMembersOf(runs, record);
    for (const member of members) this.#follow(member);
    this.#passOnQuestion();

    if (!record.progress.won && record.order !== "cancel") {
      const candidates = members.filter((member) => !isJudge(record, member));
      const picked = pickWinner(candidates, record.plan.contest?.judge !== undefined);
      if (!picked) return;
      if (!Array.isArray(picked)) this.#announce(picked);
      else if (picked.length === 0) return this.#end(verdictWithoutWinner(candidates));
      else return await this.#judge(picked);
    }

    // The contest ends after its members, so that their costs are final and nothing of it is still running.
    const live = members.filter(isLive);
    const winner = members.find(({ id }) => id === record.progress.won?.winner);
    if (live.length === 0) return this.#end(winner ? verdictWithWinner(winner) : CANCELLED);
    for (const member of live.toReversed())
      if (member.id !== winner?.id) lifecycle.send(member, { type: "cancel" }).catch(console.error);
  }

  /** Starts a judge for these results, or takes its pick. A candidate that is resumed meanwhile calls for a new judge. */
  async #judge(candidates: RunRecord[]): Promise<void> {
    const parts = this.#parts;
    const { record, environment } = this.#job;
    const key = `${record.id}.judge.${hash("sha256", JSON.stringify(candidates.map(({ id, attempt }) => [id, attempt])))}`;
    const judge = parts.runs.lookUp(parts.runs.store.idByKey(key) ?? "");
    if (judge) {
      const picked = hasPassed(judge) && pickOf(judge, candidates);
      if (picked) this.#announce(picked);
      else if (!isLive(judge))
        this.#end(noWinner(`The judge did not pick, and ended as ${verdictOf(judge)?.outcome}. Resume the contest.`));
      return;
    }

    try {
      const { caller } = environment as Environment;
      const submission = await judgeSubmissionFor(parts, record, candidates, environment as Environment);
      const name = freeName(parts, record.origin, `${labelOf(record)}.judge`);
      const identity = { key, planning: new Planning(), fingerprint: "", group: record.id };
      await startPlanned(parts, [await planRun(parts, caller, { ...submission, name }, identity)]);
    } catch (error) {
      if (this.#live().length === 0) this.#end(noWinner(`The judge could not start: ${messageOf(error)}`));
    }
    void this.sync();
  }

  #announce(picked: Winner): void {
    const { record } = this.#job;
    const { runs } = this.#parts;
    runs.emit(record, { type: "won", ...picked, label: labelOf(runs.get(picked.winner)), attempt: record.attempt });
    void this.sync();
  }

  /** Records a member's end, once for each attempt, and listens for its next. */
  #follow(member: RunRecord): void {
    const { runs } = this.#parts;
    const { record } = this.#job;
    const { id } = member;
    if (!isLive(member) && record.progress.members?.[id]?.attempt !== member.attempt)
      runs.emit(record, { type: "member-ended", result: resultOf(member) });
    if (this.#watched.has(id)) return;
    this.#watched.add(id);
    runs.listen(id, this.#over.signal, () => {
      this.#passOnQuestion();
      if (runs.hasEnded(id)) void this.sync();
    });
  }

  /** The contest asks what the first of its members asks. This is not left to a step, so that an answer clears it at once. */
  #passOnQuestion(): void {
    const { record } = this.#job;
    const asker = this.#live().find(questionOf);
    const text = asker ? `${labelOf(asker)}: ${questionOf(asker)}` : "";
    if (text !== (record.progress.question ?? "")) this.#parts.runs.emitIfPossible(record, { type: "question", text });
  }

  #live(): RunRecord[] {
    return [...this.#watched].flatMap((id) => this.#parts.runs.live.get(id) ?? []).filter(isLive);
  }

  #end(verdict: Verdict): void {
    if (this.#over.signal.aborted) return;
    this.#over.abort();
    this.#job.onEnd(verdict);
  }
}

/** A winner that was resumed may have lost its score. */
function verdictWithWinner(winner: RunRecord): Verdict {
  const verdict = verdictOf(winner) ?? CANCELLED;
  return verdict.outcome === "done" && !hasPassed(winner) ? noWinner("The winner no longer has a score.") : verdict;
}

function verdictWithoutWinner(candidates: RunRecord[]): Verdict {
  const verdicts = candidates.flatMap((record) => verdictOf(record) ?? []);
  const [first] = verdicts;
  const isShared = verdicts.every(({ endReason }) => endReason === first?.endReason);
  if (first && isShared && ["cancelled", "after-failed"].includes(first.endReason)) return first;
  const hasDone = verdicts.some(({ outcome }) => outcome === "done");
  return noWinner(`No candidate ${hasDone ? "has a score" : "passed"}, so nothing won.`);
}
