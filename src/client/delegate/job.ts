import type { Report } from "../../core/run/report.ts";
import type { Run } from "../../core/run/run.ts";
import { oneLine, stripControls } from "../../core/text/text.ts";

/** A shared opening up to this length still leaves room for the words that tell two tasks apart. */
const SHORT_OPENING = 30;
const EARLIER = "[Its earlier answer, from before the last message:]";

/** A run as the tool returns it. `place` is its index in the `tasks` of the call that has just started it. */
export type Job = Run & { jobId: string; lastTools?: string[]; diff?: string; place?: number };

export const jobOf = (run: Run): Job => ({ ...run, jobId: run.id });

/** All that the worker or its commands wrote, with its newest answer first. A result's offsets count in this text. */
export function bodyOf(job: Job): string {
  if (job.diff) return stripControls(job.diff);
  if (job.state !== "ended") return job.state === "asking" ? stripControls(job.question) : "";
  const { evidence, risks, followUp } = Object(job.report) as Partial<Report>;
  const lists = Object.entries({ evidence, risks, followUp }).flatMap(([title, items]) =>
    Array.isArray(items) && items.length > 0 ? [`${title}:\n- ${items.join("\n- ")}`] : [],
  );
  const failures = job.verification.flatMap(({ command, exitCode, tail }) =>
    exitCode === 0 ? [] : [`$ ${command}\n${tail.slice(-1000).trim()}`],
  );
  const { text, replyAt = 0 } = job;
  const earlier = replyAt > 0 ? `${EARLIER}\n${text.slice(0, replyAt).trim()}` : "";
  return stripControls([...failures, text.slice(replyAt).trim(), ...lists, earlier].filter(Boolean).join("\n\n"));
}

/** Names a job's task by its first words, or where other runs' tasks begin alike, by the first words that differ. */
export function taskNamer(runs: Run[]): (job: Job, length?: number) => string {
  const tasks = [...new Set(runs.map(({ task }) => task))].sort();
  const sharedWith = (task: string, other = ""): number => {
    let length = 0;
    while (length < other.length && task[length] === other[length]) length++;
    return length;
  };
  const starts = new Map(
    tasks.map((task, place) => {
      const shared = Math.max(sharedWith(task, tasks[place - 1]), sharedWith(task, tasks[place + 1]));
      if (shared <= SHORT_OPENING) return [task, 0];
      const lineStart = task.lastIndexOf("\n", shared - 1) + 1;
      return [task, Math.max(lineStart, task.lastIndexOf(" ", shared - SHORT_OPENING / 2) + 1)];
    }),
  );
  return ({ task, agent, place }, length = 80) => {
    const start = starts.get(task) ?? 0;
    const words = length < 10 ? "" : `${start > 0 ? "…" : ""}${oneLine(task.slice(start), length)}`;
    return [place !== undefined && `[${place}]`, length > 60 && `${agent}:`, words].filter(Boolean).join(" ");
  };
}
