import { basename } from "node:path";
import type { Report } from "../../core/run/report.ts";
import { answersOf, type Run } from "../../core/run/run.ts";
import { oneLine, stripControls } from "../../core/text/text.ts";

/** A shared opening up to this length still leaves room for the words that tell two tasks apart. */
const SHORT_OPENING = 30;
const EARLIER = "[Its earlier answer, from before the last message:]";

/** A run as the tool returns it. */
export type Job = Run & { jobId: string; lastTools?: string[]; diff?: string };

export const jobOf = (run: Run): Job => ({ ...run, jobId: run.id });

/** All that the worker or its commands wrote, with its newest answer first. A result's offsets count in this text. */
export function bodyOf(job: Job): string {
  if (job.diff) return stripControls(job.diff);
  if (job.state !== "ended") return job.state === "asking" ? stripControls(job.question) : "";
  const { evidence, risks, followUp } = Object(job.flow ? {} : job.report) as Partial<Report>;
  const lists = Object.entries({ evidence, risks, followUp }).flatMap(([title, items]) =>
    Array.isArray(items) && items.length > 0 ? [`${title}:\n- ${items.join("\n- ")}`] : [],
  );
  const failures = job.verification.flatMap(({ command, exitCode, tail }) =>
    exitCode === 0 ? [] : [`$ ${command}\n${tail.slice(-1000).trim()}`],
  );
  const { newest, earlier } = answersOf(job);
  const parts = [...failures, newest.trim(), ...lists, earlier && `${EARLIER}\n${earlier}`];
  return stripControls(parts.filter(Boolean).join("\n\n"));
}

function sharedLength(task: string, other = ""): number {
  let length = 0;
  while (length < other.length && task[length] === other[length]) length++;
  return length;
}

/**
 * Names a job's task by its place in the batch, its folder if those differ, and two parts of its text: where the tasks
 * begin to differ, and where it differs from the one most like it.
 */
export function taskNamer(runs: Run[]): (job: Job, length?: number) => string {
  const tasks = [...new Set(runs.map(({ task }) => task))].sort();
  const sharedByAll = tasks.length > 1 ? sharedLength(tasks[0] ?? "", tasks.at(-1)) : 0;
  const sharedWithNearest = new Map(
    tasks.map((task, at) => [task, Math.max(sharedLength(task, tasks[at - 1]), sharedLength(task, tasks[at + 1]))]),
  );
  const hasFolders = runs.some(({ cwd }) => cwd !== runs[0]?.cwd);
  return ({ task, agent, place, cwd }, length = 80) => {
    const startBefore = (shared: number): number =>
      shared <= SHORT_OPENING
        ? 0
        : Math.max(task.lastIndexOf("\n", shared - 1), task.lastIndexOf(" ", shared - SHORT_OPENING / 2)) + 1;
    const [first, last] = [startBefore(sharedByAll), startBefore(sharedWithNearest.get(task) ?? 0)];
    const parts = first < last ? [task.slice(first, last), task.slice(last)] : [task.slice(first)];
    const words = parts.map((part) => oneLine(part, Math.floor(length / parts.length))).join(" ");
    return [
      place !== undefined && `[${place}]`,
      length > 60 && `${agent}${hasFolders ? ` in ${oneLine(basename(cwd), 30)}` : ""}:`,
      length >= 10 && `${first > 0 ? "…" : ""}${words}`,
    ]
      .filter(Boolean)
      .join(" ");
  };
}
