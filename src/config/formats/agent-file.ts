import { basename, dirname, resolve } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import { type Budget, budgetOf } from "../../core/run/budget.ts";
import { type Plan, type Selection, selectsAny } from "../../core/run/plan.ts";
import { type Access, THINKING_LEVELS, type ThinkingLevel } from "../../core/run/run.ts";
import { RUNNERS, type Runner } from "../../core/run/runner.ts";
import { parseDuration } from "../../core/text/duration.ts";
import { didYouMean, nearest } from "../../core/text/suggest.ts";
import { PI_TOOLS, toolsBeyond } from "../tools.ts";
import { type Frontmatter, parseFrontmatter } from "./frontmatter.ts";
import { parseDeniedTools, parseTools, splitNames } from "./tool-list.ts";

type PlanFields = Pick<Plan, "instructions" | "promptMode" | "projectContext" | "tools" | "extensions" | "skills">;

export interface AgentFile extends PlanFields {
  name: string;
  aliases: string[];
  description: string;
  denied: string[];
  /** It has extensions, and asks for all tools. */
  takesExtensionTools: boolean;
  model?: string;
  /** `model: inherit` asks for the caller's model even where there is a default for agents. */
  inheritsModel: boolean;
  thinking?: ThinkingLevel;
  fallbackModels: string[];
  runner?: Runner;
  pool?: string;
  /** A string names the label of the nodes to run on. */
  remote?: boolean | string;
  escalate?: string;
  network: boolean;
  isolation?: string;
  forks: boolean;
  budget: Budget;
  enabled: boolean;
  /** Keys and tools that have no effect, each with the reason. */
  ignored: string[];
  /** The part of `ignored` that changes what a worker does, and so is repeated on each run. */
  warnings: string[];
}

/** Each setting, with its spellings in the dialects of pi-subagents, tintinweb's fork, picopi and Claude Code. */
const SPELLINGS = {
  name: ["name"],
  aliases: ["aliases", "alias"],
  description: ["description"],
  tools: ["tools", "allowedTools"],
  denied: ["excludeTools", "disallowedTools"],
  access: ["access"],
  permissionMode: ["permissionMode"],
  model: ["model"],
  thinking: ["thinking", "effort"],
  promptMode: ["systemPromptMode", "promptMode"],
  projectContext: ["inheritProjectContext"],
  skills: ["skills"],
  inheritSkills: ["inheritSkills"],
  extensions: ["extensions"],
  fallbackModels: ["fallbackModels"],
  runner: ["runner"],
  pool: ["pool"],
  remote: ["remote"],
  escalate: ["escalate"],
  network: ["network"],
  isolation: ["isolation"],
  defaultContext: ["defaultContext"],
  inheritContext: ["inheritContext"],
  maxTurns: ["maxTurns"],
  maxToolCalls: ["maxToolCalls"],
  maxCost: ["maxCost"],
  maxTime: ["maxTime"],
  timeoutMs: ["timeoutMs"],
  maxSilence: ["maxSilence"],
  enabled: ["enabled"],
  disabled: ["disabled"],
} as const;
type Setting = keyof typeof SPELLINGS;

const LIMITS: Setting[] = ["denied", "access", "permissionMode", "network", "isolation"];
/** A line that looks like one of `LIMITS`. `[dep]` starts disallowedTools, excludeTools and permissionMode. */
const LIMIT_LINE =
  /^[ \t]*(?=(?:access:\s*(?:read|none)|network:\s*false|isolation:\s*(?:worktree|reserved))\s*$|[dep])([\w-]+)[ \t]*[:=].*/gim;

const normalizeKey = (key: string): string => key.toLowerCase().replace(/[-_ ]/g, "");
const SETTING_OF = new Map(
  Object.entries(SPELLINGS).flatMap(([setting, keys]) => keys.map((key) => [normalizeKey(key), setting as Setting])),
);
const resembles = (key: string, setting: Setting): boolean =>
  !SETTING_OF.has(normalizeKey(key)) && nearest(normalizeKey(key), SPELLINGS[setting], 2) !== undefined;
const isKey = (key: string): boolean =>
  SETTING_OF.has(normalizeKey(key)) || resembles(key, "tools") || resembles(key, "denied");

/** Undefined for a Markdown file that is not an agent. Where the dialects disagree, the stricter reading wins. */
export function parseAgentFile(text: string, path: string): AgentFile | undefined {
  const frontmatter = parseFrontmatter(text, isKey);
  if (!frontmatter) return undefined;
  const { values, unknownKeys: unknown } = groupBySetting(frontmatter);

  const scalar = (setting: Setting): string | undefined => {
    const value = values.get(setting);
    if (typeof value === "object" && value !== null) throw new DeputyError(`"${setting}" must be a single value.`);
    return String(value ?? "").trim() || undefined;
  };
  const choice = <T extends string>(
    setting: Setting,
    options: readonly T[],
    given = scalar(setting),
  ): T | undefined => {
    const chosen = options.find((option) => option === given?.toLowerCase());
    if (given && !chosen) throw new DeputyError(`"${setting}" is "${given}", not one of ${options.join(", ")}.`);
    return chosen;
  };
  const flag = (setting: Setting): boolean | undefined => {
    const given = choice(setting, ["true", "false", "yes", "no"]);
    return given && (given === "true" || given === "yes");
  };
  const amount = (setting: Setting, read: (text: string) => number = Number): number | undefined => {
    const given = scalar(setting);
    if (given === undefined) return undefined;
    if (!(read(given) >= 0)) throw new DeputyError(`"${setting}" is "${given}", not a number of 0 or more.`);
    return read(given);
  };

  const extensions = selectionOf(values.get("extensions"), dirname(path));
  const access =
    scalar("permissionMode")?.toLowerCase() === "plan" ? "read" : choice<Access>("access", ["none", "read", "write"]);
  const denied = [...parseDeniedTools(namesIn(values.get("denied"))), ...toolsBeyond(access ?? "write")];
  const toolsWarning = values.has("tools") ? undefined : misplacedToolsWarning(frontmatter.possibleHeader, unknown);
  const listed = values.has("tools") || toolsWarning ? namesIn(values.get("tools")) : ["all"];
  const { tools, refused } = parseTools(listed, selectsAny(extensions));
  const takesAll = listed.some((name) => /^(all|\*)$/i.test(name)) && access !== "none" && access !== "read";
  checkDenyList(denied, unknown);
  checkNoMisplacedLimit(frontmatter.possibleHeader, values);
  const warnings = [...refused, ...(toolsWarning ? [toolsWarning] : [])];

  const model = scalar("model");
  const inheritsModel = model?.toLowerCase() === "inherit";
  const thinking = scalar("thinking")?.replace(/^false$/i, "off");
  return {
    name: scalar("name") ?? basename(path).replace(/\.md$/i, ""),
    aliases: splitList(values.get("aliases")),
    description: typeof values.get("description") === "string" ? (scalar("description") ?? "") : "",
    instructions: frontmatter.body,
    promptMode: choice("promptMode", ["replace", "append"]) ?? "replace",
    projectContext: flag("projectContext") ?? true,
    tools: tools.filter((tool) => access !== "none" && !denied.includes(tool)),
    denied,
    takesExtensionTools: takesAll && selectsAny(extensions),
    extensions,
    skills: flag("inheritSkills") ? "all" : selectionOf(values.get("skills"), dirname(path)),
    model: inheritsModel ? undefined : model,
    inheritsModel,
    thinking: /^(true|inherit)$/i.test(thinking ?? "") ? undefined : choice("thinking", THINKING_LEVELS, thinking),
    fallbackModels: splitList(values.get("fallbackModels")),
    runner: choice("runner", RUNNERS),
    pool: scalar("pool"),
    remote: /^(true|false|yes|no)$/i.test(scalar("remote") ?? "") ? flag("remote") : scalar("remote"),
    escalate: scalar("escalate"),
    network: flag("network") ?? true,
    isolation: choice("isolation", ["worktree", "reserved", "none", "off"]),
    forks: choice("defaultContext", ["fork", "fresh"]) === "fork" || flag("inheritContext") === true,
    budget: budgetOf([
      {
        maxTurns: amount("maxTurns"),
        maxToolCalls: amount("maxToolCalls"),
        maxCost: amount("maxCost"),
        maxTimeMs: amount("maxTime", parseDuration) ?? amount("timeoutMs"),
        maxSilenceMs: amount("maxSilence", parseDuration),
      },
    ]),
    enabled: flag("enabled") !== false && flag("disabled") !== true,
    ignored: [...warnings, ...unknown.map((key) => `key "${key}".${didYouMean(key, Object.values(SPELLINGS).flat())}`)],
    warnings,
  };
}

/** The name and aliases in a file that cannot be parsed, so that asking for one of them reports the file's error. */
export function namesInBrokenFile(bytes: Buffer): [name?: string, ...aliases: string[]] {
  // Dropping NULs makes UTF-16 readable too.
  const text = bytes.toString("latin1").replace(/[\0\r"']/g, "");
  const aliases = /^alias(?:es)?:(.*(?:\n\s*- .*)*)/im.exec(text)?.[1]?.match(/\w[\w-]*/g) ?? [];
  return [/^name:[ \t]*([^#\n]+)/im.exec(text)?.[1]?.trim(), ...aliases];
}

function groupBySetting({ entries }: Frontmatter): { values: Map<Setting, unknown>; unknownKeys: string[] } {
  const values = new Map<Setting, unknown>();
  const unknownKeys: string[] = [];
  for (const [key, value] of entries) {
    const setting = SETTING_OF.get(normalizeKey(key));
    // pi-subagents has a section of this name, for commands of its own.
    if (!setting || (setting === "runner" && typeof value === "object" && value)) unknownKeys.push(key);
    else if (!values.has(setting)) values.set(setting, value);
    else if (setting === "aliases" || setting === "denied") values.set(setting, [values.get(setting), value].flat());
    else if (JSON.stringify(values.get(setting)) !== JSON.stringify(value)) {
      throw new DeputyError(`"${key}" is set twice, differently. Remove one.`);
    }
  }
  return { values, unknownKeys };
}

/** An agent without `tools` gets every tool, so a misspelt or misplaced line must not pass for a missing one. */
function misplacedToolsWarning(header: string, unknownKeys: string[]): string | undefined {
  const misspelt = unknownKeys.find((key) => resembles(key, "tools"));
  const suspect = misspelt ?? /^[ \t"'-]*(?:allowed[-_]?)?tools?["']?[ \t]*[:=].*/im.exec(header)?.[0].trim();
  return (
    suspect && `"${suspect}": it looks meant as "tools:" at the start of a line. The agent has no tools until it is.`
  );
}

/** Refuses a typo in the deny list, which would leave the agent with the tool that it was meant to lose. */
function checkDenyList(denied: string[], unknownKeys: string[]): void {
  const key = unknownKeys.find((unknown) => resembles(unknown, "denied"));
  if (key) throw new DeputyError(`"${key}" is not a key.${didYouMean(key, SPELLINGS.denied)}`);
  const letters = (name: string): string => [...name.toLowerCase()].sort().join("");
  const isTypo = (name: string): boolean =>
    nearest(name, PI_TOOLS, 1) !== undefined || PI_TOOLS.some((real) => letters(real) === letters(name));
  const tool = denied.find((name) => !PI_TOOLS.includes(name) && name.length > 3 && isTypo(name));
  if (tool) throw new DeputyError(`the denied tool "${tool}" does not exist.${didYouMean(tool, PI_TOOLS)}`);
}

/** Refuses a line that restricts the agent but was parsed as part of another value or of the body. */
function checkNoMisplacedLimit(header: string, values: Map<Setting, unknown>): void {
  for (const [line, key = ""] of header.matchAll(LIMIT_LINE)) {
    const setting = SETTING_OF.get(normalizeKey(key));
    if (!setting || !LIMITS.includes(setting) || values.has(setting)) continue;
    throw new DeputyError(
      `"${line.trim()}" is not read as a key. Put it at the start of a line, inside the frontmatter.`,
    );
  }
}

function splitList(value: unknown): string[] {
  const items = [value ?? []].flat().flatMap((item) => String(item ?? "").split(/[,\n]/));
  return items.map((item) => item.trim()).filter((item) => item !== "");
}

function namesIn(value: unknown): string[] {
  if (value === true) return ["all"];
  if (value === false || value === null || value === undefined) return [];
  if (typeof value !== "object" || Array.isArray(value)) {
    return splitNames([value].flat().map(String)).filter((name) => name !== "-");
  }
  return Object.entries(value).flatMap(([name, allowed]) => (allowed === true ? [name] : []));
}

function selectionOf(value: unknown, folder: string): Selection {
  const items = splitList(value).filter((item) => !/^(false|none)$/i.test(item));
  if (items.some((item) => /^(true|all|\*)$/i.test(item))) return "all";
  return items.map((item) => (/^\.\.?\//.test(item) ? resolve(folder, item) : item));
}
