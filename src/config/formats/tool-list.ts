import { DeputyError } from "../../core/errors.ts";
import { WEB_TOOLS } from "../../core/protocol/web.ts";
import { ASK_TOOL } from "../../core/run/report.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { CALLER_TOOLS, DELEGATING_TOOLS, PI_TOOLS } from "../tools.ts";

/** Claude Code's tool names, where they differ from Pi's by more than their case. */
const CLAUDE_CODE_NAMES = new Map([
  ["glob", "find"],
  ["multiedit", "edit"],
  ["askuserquestion", ASK_TOOL],
  ["websearch", "web_search"],
  ["webfetch", "fetch_content"],
]);

/** Splits an array, or names separated by commas or spaces. `Agent(a, b)` is one name. */
export function splitNames(value: string | string[]): string[] {
  const names = [value].flat().flatMap((item) => item.match(/[^\s,()[\]"']+(\([^()]*\))?/g) ?? []);
  return [...new Set(names)];
}

/** Pi's name or pattern for `mcp:server/tool`, `mcp:server`, `mcp__server__tool` or `mcp__server`. */
export function mcpToolName(name: string): string | undefined {
  const [, server, tool = "*"] =
    /^mcp:([^/]+)(?:\/(.+))?\/?$/i.exec(name) ?? /^mcp__(.+?)(?:__(.+))?$/.exec(name) ?? [];
  return server && (server === "*" ? "mcp__*" : `mcp__${server}__${tool}`.replace(/[^\w*]/g, "_"));
}

function piName(name: string): string | undefined {
  const lower = name.toLowerCase();
  return [...PI_TOOLS, ...CALLER_TOOLS, ...WEB_TOOLS].includes(lower)
    ? lower
    : (CLAUDE_CODE_NAMES.get(lower) ?? mcpToolName(name));
}

interface ParsedTools {
  tools: string[];
  /** Names that give no tool, each with the reason. */
  refused: string[];
}

/** With `hasExtensions`, a name that Pi lacks may be an extension's, and is kept as written. */
export function parseTools(names: string[], hasExtensions: boolean): ParsedTools {
  const tools = new Set<string>();
  const refused: string[] = [];
  for (const name of names) {
    const [bare = "", pattern] = name.split("(");
    const lower = bare.toLowerCase();
    if (lower === "none") continue;
    if (lower === "all" || lower === "*") for (const tool of PI_TOOLS) tools.add(tool);
    else if (DELEGATING_TOOLS.some((tool) => tool.toLowerCase() === lower)) {
      refused.push(`tool "${name}": no agent can delegate.`);
    } else if (pattern !== undefined) refused.push(`tool "${name}": a tool cannot be limited to some of its uses.`);
    else if (piName(name) || hasExtensions) tools.add(piName(name) ?? name);
    else refused.push(`tool "${name}": there is no such tool.${didYouMean(name, PI_TOOLS)}`);
  }
  return { tools: [...tools], refused };
}

/** Denying some uses of a tool, as in `Bash(rm:*)`, denies all of it. */
export function parseDeniedTools(names: string[]): string[] {
  const bare = names.map((name) => name.split("(")[0] ?? name);
  return bare.flatMap((name) => (/^(all|\*)$/i.test(name) ? [...PI_TOOLS, ...WEB_TOOLS] : (piName(name) ?? name)));
}

/** Applies a caller's list as Pi's `--tools` does: it is a replacement, or changes such as `+grep,-bash`. */
export function chooseTools(current: string[], names: string[], hasExtensions: boolean): string[] {
  const read = (some: string[]): string[] => {
    const { tools, refused } = parseTools(some, hasExtensions);
    if (refused[0]) throw new DeputyError(`Cannot use ${refused[0]} Pi's tools: ${PI_TOOLS.join(", ")}.`);
    return tools;
  };
  const changes = names.filter((name) => /^[+-]/.test(name));
  if (changes.length === 0) return read(names);
  if (changes.length < names.length) throw new DeputyError("Give tools either all with + or -, or all without.");
  const tools = new Set(current);
  for (const change of changes) {
    for (const tool of read([change.slice(1)])) tools[change.startsWith("+") ? "add" : "delete"](tool);
  }
  return [...tools];
}
