import { DeputyError } from "../../core/errors.ts";
import { parseJsonLine } from "../../core/json-lines.ts";
import type { FlowSettings, Packet } from "../../core/protocol/api.ts";
import type { Runner } from "../../core/run/runner.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { oneLine } from "../../core/text/text.ts";

export interface Task {
  task?: string;
  agent?: string;
  runner?: Runner;
  model?: string;
  cwd?: string;
  files?: string[];
  verify?: string[];
  worktree?: boolean;
  setup?: string;
  base?: string;
  bestOf?: number;
  models?: string[];
  score?: string;
  judge?: string;
  name?: string;
  after?: string[];
  fork?: boolean;
  packet?: Packet;
}

/** A call's arguments, with its `action` as the flag of that name. */
export interface Arguments extends Task, Pick<FlowSettings, "flow" | "script" | "args" | "maxCost"> {
  tasks?: Task[];
  background?: boolean;
  timeoutMs?: number;
  jobId?: string;
  message?: string;
  wrap?: boolean;
  cancel?: boolean;
  apply?: boolean;
  force?: boolean;
  resolve?: boolean;
  markers?: boolean;
  commit?: boolean;
  discard?: boolean;
  diff?: boolean;
  undo?: boolean;
  offset?: number;
}

/** What a call can do to runs, besides waiting for them or sending a message. */
export const ACTIONS = ["wrap", "cancel", "diff", "apply", "undo", "discard"] as const;
/** The actions that are an apply with one option. */
export const WAYS_TO_APPLY = ["resolve", "markers"] as const;

type Reader = (value: unknown, key: string) => unknown;

const wrong = (key: string, expected: string): never => {
  throw new DeputyError(`${key} must be ${expected}.`);
};
const parsed = (value: unknown): unknown => (typeof value === "string" ? (parseJsonLine(value) ?? value) : value);
const isObject = (value: unknown): value is object => typeof value === "object" && !Array.isArray(value);

/** What models put in an argument that they have no use for. */
function isFiller(value: unknown): boolean {
  if (typeof value === "string") return /^(|null|undefined|\[\]|\{\})$/.test(value.trim());
  return typeof value === "object" && value !== null ? Object.values(value).every(isFiller) : !value;
}

const text: Reader = (value, key) => (typeof value === "string" ? value.trim() : wrong(key, "a string"));

const flag: Reader = (value, key) => {
  const word = String(value).trim().toLowerCase();
  if (/^(false|no|0)$/.test(word)) return undefined;
  return /^(true|yes|1)$/.test(word) || wrong(key, "true or false");
};

/** A string stands for a list of one, or for the list that it spells out as JSON or with `separator`. */
const listOf =
  (separator?: RegExp): Reader =>
  (value, key) => {
    const given = Array.isArray(parsed(value)) ? parsed(value) : value;
    const items = typeof given === "string" && separator ? given.split(separator) : [given].flat();
    return items
      .filter((item) => !isFiller(item))
      .map((item) => (typeof item === "string" ? item.trim() : wrong(key, "a list of strings")));
  };

/** A comma inside the braces of a glob separates nothing. */
const names = listOf(/\n|,(?![^{]*\})/);
/** A run's name is ASCII, so other letters are spelled by their codes. */
const name = (value: unknown): string =>
  String(value)
    .replace(/[^\0-\x7f]/gu, (letter) => (letter.codePointAt(0) ?? 0).toString(36))
    .replace(/[^\w.-]+/g, "-")
    .replace(/^[^A-Za-z0-9]+|-$/g, "")
    .slice(0, 90) || "task";

/** What other tools of this kind call the same things. */
const SYNONYMS: Record<string, string> = {
  kind: "agent",
  subagent_type: "agent",
  prompt: "task",
  best_of: "bestOf",
  run_in_background: "background",
  inherit_context: "fork",
  workflow: "flow",
  scriptPath: "flow",
};

const TASK_READERS: Record<string, Reader> = {
  task: text,
  agent: text,
  runner: (value, key) => String(text(value, key)).toLowerCase(),
  model: (value, key) => (/^(default|inherit)$/i.test(String(value)) ? undefined : text(value, key)),
  cwd: text,
  files: names,
  // Of several lines only the last would decide.
  verify: (value, key) =>
    (listOf()(value, key) as string[]).map((command) => (command.includes("\n") ? `set -e\n${command}` : command)),
  worktree: flag,
  fork: flag,
  setup: text,
  base: text,
  // A model that has no use for a contest may still fill in 1.
  bestOf: (value, key) =>
    Number.isInteger(Number(value)) ? (Number(value) > 1 ? Number(value) : undefined) : wrong(key, "a whole number"),
  models: names,
  score: text,
  judge: text,
  name,
  after: (value, key) => (names(value, key) as string[]).map(name),
  packet: (value, key) => (isObject(parsed(value)) ? parsed(value) : wrong(key, "an object")),
  reason: () => undefined,
  description: () => undefined,
};

const READERS: Record<string, Reader> = {
  ...TASK_READERS,
  tasks: (value, key) =>
    [
      typeof parsed(value) === "string" && /^\s*[[{]/.test(String(value))
        ? wrong(key, "a list, and this is broken JSON")
        : parsed(value),
    ]
      .flat()
      .filter((item) => !isFiller(item))
      .map((item, index) => read(isObject(item) ? item : { task: item }, TASK_READERS, `tasks[${index}].`)),
  flow: text,
  script: (value, key) => (typeof value === "string" ? value : wrong(key, "a string")),
  args: parsed,
  maxCost: (value, key) => (Number(value) > 0 ? Number(value) : wrong(key, "a number of dollars")),
  background: flag,
  timeoutMs: (value, key) => (Number(value) >= 0 ? Number(value) : wrong(key, "a number of milliseconds, 0 or more")),
  jobId: (value, key) => (listOf(/[\n,]|(?<=\b\w{6}) (?=\w{6}\b)/)(value, key) as string[]).map(name).join(),
  message: text,
  offset: (value, key) =>
    Number(value) >= 0 ? Math.floor(Number(value)) : wrong(key, "the number that a result gave"),
  action(value, key) {
    const word = String(value).trim().toLowerCase();
    const known: string[] = [...ACTIONS, ...WAYS_TO_APPLY];
    // The other arguments already say which of these is meant.
    if (/^(start|run|wait|status|list|message|steer|resume|none)$/.test(word)) return undefined;
    return known.includes(word) ? word : wrong(key, `one of start, wait, ${known.join(", ")}`);
  },
  ...Object.fromEntries([...ACTIONS, ...WAYS_TO_APPLY, "force", "commit"].map((key) => [key, flag])),
};

function read(given: object, readers: Record<string, Reader>, place = ""): Arguments {
  const entries = Object.entries(given).flatMap(([spelled, value]) => {
    const key = Object.hasOwn(SYNONYMS, spelled) ? (SYNONYMS[spelled] ?? "") : spelled;
    if (key === "after" && Array.isArray(value) && value.some((item) => typeof item === "number"))
      wrong(place + key, "names of tasks, not numbers");
    if (key === "args" && key in readers && typeof value === "object" && Object.keys(value ?? {}).length > 0)
      return [[key, value]];
    if (isFiller(value) && !(key === "timeoutMs" && value === 0 && key in readers)) return [];
    if (key !== spelled && !isFiller(Object(given)[key])) return [];
    if (!Object.hasOwn(readers, key)) {
      const hint =
        didYouMean(key, Object.keys(readers)) || (key in READERS ? " Put it beside tasks." : " Leave it out.");
      throw new DeputyError(`There is no argument ${oneLine(place + key, 80)}.${hint}`);
    }
    const meant = readers[key]?.(value, place + key);
    if (meant === undefined) return [];
    return [key === "action" ? [meant, true] : [key, meant]];
  });
  return Object.fromEntries(entries);
}

const USES: Record<string, string> = {
  after: "It goes with a task or a message",
  model: "It goes with a task, or with a message to a run that has ended",
  verify: 'It goes with a task, with action "apply", or with a message to a run that has ended',
};

export const startsWork = ({ task, tasks, packet, flow, script }: Arguments): boolean =>
  (task ?? tasks ?? packet ?? flow ?? script) !== undefined;

/** What the model meant. A call that cannot be made sense of throws a one-line correction. */
export function readArguments(given: unknown): Arguments {
  const call = read(Object(parsed(given)), READERS);
  const way = WAYS_TO_APPLY.find((key) => call[key]);
  if (way) call.apply = true;
  // A list of one model is no contest.
  if (call.models?.length === 1 && !call.bestOf) [call.model, call.models] = [call.model ?? call.models[0], undefined];
  // No name or path has a line break or a call in it.
  if (/\n|\b(agent|return)\b.*[("'`]/.test(call.flow ?? "")) [call.script, call.flow] = [call.flow, undefined];
  const starts = startsWork(call);
  const isFlow = (call.flow ?? call.script) !== undefined;
  // The definition does not list args, so a model may well put a flow's input in task.
  if (isFlow && call.args === undefined) [call.args, call.task] = [call.task, undefined];
  const misplaced = isFlow
    ? ["tasks", ...Object.keys(TASK_READERS)].find(
        (key) => Object(call)[key] && !["model", "cwd", "name"].includes(key),
      )
    : (["args", "maxCost"] as const).find((key) => call[key]);
  const [action, another] = (["message", ...ACTIONS] as const)
    .filter((key) => call[key])
    .map((key) => (key === "apply" ? (way ?? key) : key));
  const continues = call.message ?? call.after;
  const isUsed: Record<string, unknown> = {
    after: !action || action === "message" || action === "wrap",
    model: continues,
    verify: continues ?? call.apply,
    // Models repeat these from the call that started the run, and mean nothing new by them.
    ...{ cwd: true, name: true, agent: action },
  };
  const unused = call.jobId && Object.keys(TASK_READERS).find((key) => Object(call)[key] && !isUsed[key]);
  const option = (["force", "commit"] as const).find((key) => call[key]);
  const taskless = call.tasks?.findIndex(({ task, packet }) => !(task ?? packet ?? call.task)) ?? -1;
  const mistake =
    (misplaced &&
      isFlow &&
      `${misplaced} does not go with flow. The script sets up its steps, and gets its input in args.`) ||
    (misplaced && `${misplaced} goes with flow, so leave it out.`) ||
    (starts && call.jobId && "Give task to start a run, or jobId (with message) to go on with one, not both.") ||
    (action && !call.jobId && `${action} needs the jobId of a run.${starts ? " To start one, leave it out." : ""}`) ||
    (another &&
      `Give ${action} or ${another}, not both. Make one call with ${action}, and then one with ${another}.`) ||
    (unused &&
      `${unused} does nothing here. ${USES[unused] ?? "It is for a new task, and a run keeps its own"}, so leave it out.`) ||
    (!call.apply && option && `${option} goes with action "apply" and a jobId.`) ||
    (call.offset &&
      action &&
      action !== "diff" &&
      `offset reads on in an answer or a diff, so it cannot go with ${action}.`) ||
    (taskless >= 0 && `tasks[${taskless}] has no task.`) ||
    (!starts &&
      !call.jobId &&
      (call.agent ?? call.files ?? call.verify) &&
      "There is no task. Say what to do in task.");
  if (mistake) throw new DeputyError(mistake);
  return call;
}

/** Each task with the call's defaults. A top `task` is shared by all. */
export function tasksOf({ tasks, background, timeoutMs, offset, ...shared }: Arguments): Task[] {
  const withShared = (own: Task): Task => ({
    ...shared,
    name: undefined,
    ...own,
    task: [shared.task, own.task].filter(Boolean).join("\n\n"),
  });
  return tasks?.map(withShared) ?? [shared];
}
