import { REPORT_TOOL } from "../core/run/report.ts";
import type { RunProcess } from "../core/run/run.ts";
import { oneLine } from "../core/text/text.ts";
import type { Guard } from "../guard/guard.ts";
import { isBuildServer } from "../guard/sandbox/build-servers.ts";
import { holdsSocket, readTcpTable } from "../guard/sandbox/listeners.ts";
import type { CallerTools } from "./tools/caller-tools.ts";

export const NUDGES = {
  writtenCall: "You wrote a tool call as text, so nothing ran. Make a real tool call, or give your answer.",
  onlyThought: "Your reply held only thinking. Make a tool call, or give your answer.",
  noAnswer: "You stopped without an answer. Make a tool call, or give your final answer.",
  loop: "You keep making the same calls and getting the same results. Try another way, or answer with what you have and say what is in the way. To repeat something or wait for it on purpose, use one command with a shell loop. If you go on like this, you will be stopped.",
};

const FOLLOWS = /^\S*(tail|watch|nodemon)\b|--watch\b/;

/** Whether the worker has a background job that will end by itself. Servers and watchers do not. */
export async function hasUnfinishedJob(guard: Guard): Promise<boolean> {
  const all = (await guard.sandbox?.leftovers()) ?? [];
  const jobs = all.filter(({ command }) => !isBuildServer(command));
  const sockets = jobs.length > 0 ? [...(await readTcpTable()).listeners.keys()] : [];
  const isEndless = ({ pid, command }: RunProcess): boolean =>
    FOLLOWS.test(command) || sockets.some((socket) => holdsSocket(pid, socket));
  // A server's launchers are no younger than the server.
  const youngest = Math.min(...jobs.filter(isEndless).map(({ ageMs }) => ageMs));
  return jobs.some(({ ageMs }) => ageMs < youngest);
}

export function describeProcesses(processes: RunProcess[]): string {
  const worthNaming = processes.filter(({ command }) => command !== "" && !isBuildServer(command));
  const commands = new Set(worthNaming.map(({ command }) => oneLine(command, 80)));
  return [...commands].slice(0, 10).join("; ");
}

/** What a worker may still have to be told when it stops. It gets each reminder once in an attempt. */
export class Reminders {
  readonly #guard: Guard;
  readonly #caller: CallerTools;
  readonly #given = new Set<"answer" | "jobs" | "report">();

  constructor(guard: Guard, caller: CallerTools) {
    this.#guard = guard;
    this.#caller = caller;
  }

  /** For a worker that stopped without an answer. */
  toAnswer(nudge: string | undefined): string | undefined {
    return this.#once("answer", nudge);
  }

  async ofRunningJobs(): Promise<string | undefined> {
    const jobs = this.#given.has("jobs") ? "" : describeProcesses((await this.#guard.sandbox?.leftovers()) ?? []);
    const text = `These are still running, and will be ended when you finish: ${jobs}\nIf your result depends on one, wait for it and give the result. If not, say only "Nothing to add."`;
    return jobs === "" ? undefined : this.#once("jobs", text);
  }

  toReport(): string | undefined {
    const text = `Your result has not been handed in. Call ${REPORT_TOOL} now, with valid arguments.`;
    return this.#caller.owesReport ? this.#once("report", text) : undefined;
  }

  #once(kind: "answer" | "jobs" | "report", text: string | undefined): string | undefined {
    if (this.#given.has(kind)) return undefined;
    this.#given.add(kind);
    return text;
  }
}
