import { dirname, join } from "node:path";
import { asData } from "../../core/run/plan.ts";
import { ANSWER_FILE, labelOf, type Run } from "../../core/run/run.ts";
import {
  countByStatus,
  describeFallbacks,
  evidenceOf,
  sortByUrgency,
  statusOf,
  summaryOf,
} from "../../core/text/describe-run.ts";
import { formatDuration } from "../../core/text/duration.ts";
import { formatList, oneLine, plural } from "../../core/text/text.ts";
import { bytesOf, clipBytes, largest, pageOf } from "./fit.ts";
import { bodyOf, type Job, taskNamer } from "./job.ts";
import { inToolTerms } from "./wording.ts";

export const MAX_ANSWER_BYTES = 10_000;
/** The smallest useful section for one run. Runs that do not fit are only listed. */
const MIN_SECTION_BYTES = 330;

export interface Answer {
  /** What the call itself did. */
  notes: string[];
  jobs: Job[];
  /** Where each run's text starts, for a parent that reads on. */
  offset?: number;
  /** For a notice: the runs that the parent has to tell these from. */
  siblings?: Run[];
  getsNotices?: boolean;
  /** The notes are on a landing, and say what is next for the runs' changes. */
  isLanding?: boolean;
}

const paragraphs = (parts: string[]): string => parts.filter(Boolean).join("\n\n");

/** What the parent can do next. */
export function adviceOf({ jobs, offset, getsNotices, isLanding }: Answer): string[] {
  const idsOf = (holds: (job: Job) => unknown): string =>
    jobs
      .filter(holds)
      .map(({ id }) => id)
      .join();
  const live = idsOf(({ state }) => state === "running" || state === "queued");
  const asking = idsOf(({ state }) => state === "asking");
  const held = idsOf((job) => !isLanding && job.unapplied && job.needsForce);
  const ready = idsOf((job) => !isLanding && job.unapplied && !job.needsForce);
  const lines = [
    asking && "Answer a question with its run's jobId and message.",
    live &&
      `The work goes on${getsNotices ? ", and a notice will come" : ""}. To wait for it, call with jobId "${live}".`,
    held && `Changes that failed their check are held back. To have them mended, send a message to jobId "${held}".`,
    ready &&
      `Changes are not in your files until you call with action "apply" and jobId "${ready}".${jobs[0]?.diff ? "" : ' Action "diff" shows them, and a reviewer with that id in after can test them.'}`,
  ];
  return offset ? [] : lines.filter(Boolean);
}

export const howToReadOn = (jobs: Job[]): string =>
  `For the rest, call with that run's jobId${jobs[0]?.diff ? ', action "diff"' : ""} and offset.`;

/** What a parent reads: the bad news first, then each run's evidence, then as much of its words as fits. */
export function answerText(answer: Answer, limit = MAX_ANSWER_BYTES): string {
  const { notes, jobs, offset = 0, siblings } = answer;
  const sorted = sortByUrgency(jobs);
  const head = [
    ...(siblings ? notes : []),
    ...(jobs.length > 1 ? [`${plural(jobs.length, "task")}: ${countByStatus(jobs.map(statusOf))}.`] : []),
    ...(siblings ? [] : notes),
  ];
  const bodies = sorted.map(bodyOf);
  const noteShare = sorted[0] ? (bodies.some(Boolean) && !answer.isLanding ? 0.2 : 0.6) : 1;
  const top = clipBytes(head.join("\n"), limit * noteShare);
  if (!sorted[0]) return top;

  const warnings = [...new Set(jobs.flatMap((job) => job.warnings))].map((text) => {
    const labels = jobs.filter((job) => job.warnings.includes(text)).map(labelOf);
    return `warning${jobs.length > 1 ? ` for ${formatList(labels, 5)}` : ""}: ${oneLine(text, 300)}`;
  });
  const foot = [clipBytes(warnings.join("\n"), limit / 10), clipBytes(adviceOf(answer).join("\n"), limit / 3)];
  const nameTask = taskNamer(siblings ?? jobs);
  const section = (job: Job, place: number, bytes: number): string => {
    const facts = factsOf(job, siblings || jobs.length > 1 ? nameTask(job) : "", bytes, offset > 0);
    return sectionOf(job, facts, bodies[place] ?? "", offset, bytes);
  };
  // Cut each section at twice the limit, which bounds the work and still shows when it does not fit.
  const whole = sorted.slice(0, limit / 50).map((job, place) => section(job, place, 2 * limit));
  const complete = paragraphs([top, ...whole, ...foot]);
  if (whole.length === jobs.length && bytesOf(complete) <= limit) return complete;

  const folder = jobs.length === 1 ? sorted[0].folder : join(dirname(sorted[0].folder), "<jobId>");
  const rest = howToReadOn(jobs) + (sorted[0].diff ? "" : ` In full: ${join(folder, ANSWER_FILE)}`);
  const room = limit - bytesOf(paragraphs([top, rest, ...foot]));
  const fitting = Math.floor(room / MIN_SECTION_BYTES);
  const count = Math.max(1, fitting >= jobs.length ? fitting : Math.floor(fitting * 0.6));
  const others = sorted.slice(count);
  const listed = (length: number): string =>
    [
      `${others.length} more, each to be read by its jobId:`,
      ...others.map((job) => `${job.id} ${statusOf(job)} ${nameTask(job, length)}`.trim()),
    ].join("\n");
  const hasRoom = (text: string): boolean => bytesOf(text) <= room * 0.4;
  const unshown = others.length > 0 ? clipBytes(largest(60, listed, hasRoom), room * 0.4) : "";
  const sizes = whole.slice(0, count).map(bytesOf);
  const share = fairShare(sizes, room - bytesOf(unshown) - 2 * (sizes.length + 1));
  const parts = sorted
    .slice(0, count)
    .map((job, place) => ((sizes[place] ?? 0) <= share ? (whole[place] ?? "") : section(job, place, share)));
  return clipBytes(paragraphs([top, ...parts, unshown, rest, ...foot]), limit);
}

/** The largest size for one section at which all fit in `total`. Room that small ones leave goes to large ones. */
function fairShare(sizes: number[], total: number): number {
  let left = total;
  for (const [index, size] of sizes.toSorted((a, b) => a - b).entries()) {
    const share = Math.floor(left / (sizes.length - index));
    if (size > share) return share;
    left -= size;
  }
  return Math.max(...sizes);
}

function sectionOf(job: Job, facts: string, body: string, offset: number, bytes: number): string {
  if (body === "") return clipBytes(facts, bytes);
  if (offset >= body.length) return clipBytes(`${facts}\nIts text ends at offset ${body.length}.`, bytes);
  const head = clipBytes(facts, Math.max(bytes * 0.6, bytes - bytesOf(body) - 100));
  const tag = job.diff ? "diff" : job.state === "asking" ? "question" : "answer";
  const draft = (length: number): string => {
    const { text, next } = pageOf(body, offset, length);
    return `${head}\n${asData(tag, {}, text)}${next === undefined ? "" : `\nCut at offset ${next} of ${body.length}.`}`;
  };
  return largest(bytes, draft, (text) => bytesOf(text) <= bytes);
}

/** A long error must not crowd out the lines that say which run and which task this is. */
function factsOf(job: Job, task: string, bytes: number, isBrief: boolean): string {
  const summary = summaryOf({
    ...job,
    ...(job.state === "asking" && { question: "" }),
    ...(job.state === "ended" && { error: job.error && inToolTerms(job.error) }),
  });
  const lines = [
    ...evidenceOf(job).map(({ label, value }) => `${label}: ${value}`),
    job.state === "ended" && job.textIsPartial ? "The answer is partial." : "",
    job.state === "running" ? `quietForMs: ${job.quietForMs}` : "",
    ...(job.state === "running" ? job.openTools : []).map(({ tool, forMs }) => `for ${formatDuration(forMs)}: ${tool}`),
    job.lastTools?.length ? `last tools: ${job.lastTools.join("; ")}` : "",
    ...describeFallbacks(job),
  ];
  return [
    clipBytes(oneLine(job.name ? summary : `jobId ${summary}`), Math.max(80, bytes * 0.3)),
    job.name && `jobId: ${job.id}`,
    task && `task: ${task}`,
    ...(isBrief ? [] : lines.map((line) => oneLine(line))),
  ]
    .filter(Boolean)
    .join("\n");
}
