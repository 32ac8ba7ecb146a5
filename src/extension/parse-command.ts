import type { Arguments } from "../client/delegate/request.ts";
import { DeputyError } from "../core/errors.ts";

export const RUN_USAGE = "/run AGENT TASK [--bg]";
export const PARALLEL_USAGE = '/parallel AGENT "TASK" -> AGENT "TASK" [--bg]';

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'|“[^”]*”`;
/** An arrow inside quotes is part of the task. */
const STEP = new RegExp(String.raw`\s*(\S+)\s+(${QUOTED}|(?!->).+?)(?:\s*$|(?:\s+|(?<=["'”]))->)`, "gsy");

function withoutFlag(line: string): { rest: string; background: boolean } {
  const rest = line.trim().replace(/^--bg(\s+|$)|(?<=^\S+)\s+--bg(?=\s)|\s--bg$/g, "");
  return { rest: rest.trim(), background: rest !== line.trim() };
}

function unquote(text: string): string {
  if (!new RegExp(`^(${QUOTED})$`, "s").test(text)) return text;
  return text.startsWith('"') ? text.slice(1, -1).replaceAll('\\"', '"') : text.slice(1, -1);
}

export function parseRun(line: string): Arguments {
  const { rest, background } = withoutFlag(line);
  const [, agent, task = ""] = /^(\S+)\s+(.+)$/s.exec(rest) ?? [];
  if (unquote(task).trim() === "") throw new DeputyError(`Give an agent and a task: ${RUN_USAGE}`);
  return { agent, task: unquote(task), background };
}

export function parseParallel(line: string): Arguments {
  const { rest, background } = withoutFlag(line);
  const steps = [...rest.matchAll(STEP)];
  const tasks = steps.map(([, agent, task = ""]) => ({ agent, task: unquote(task) }));
  const isWhole = steps.map(([step]) => step).join("") === rest && !rest.endsWith("->");
  if (
    tasks.length === 0 ||
    !isWhole ||
    tasks.some(({ task }) => task.trim() === "") ||
    steps.some(([, , task = ""]) => /^["“]/.test(task) && unquote(task) === task)
  )
    throw new DeputyError(`Give each step an agent and a task: ${PARALLEL_USAGE}`);
  return { tasks, background };
}
