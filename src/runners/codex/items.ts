import type { ToolOutcome } from "../transcript.ts";

/** The fields of a thread's items that Deputy reads. Each type has only some. */
export interface Item {
  type: string;
  id: string;
  clientId?: string;
  text: string;
  phase?: string;
  delivery?: string;
  status?: string;
  command: string;
  aggregatedOutput?: string;
  exitCode?: number;
  changes: { path: string; diff: string }[];
  tool: string;
  arguments: object;
  contentItems?: { text?: string }[];
  query?: string;
  path?: string;
}

/** Codex shows a command as `/bin/bash -c WORD`, with the word quoted in parts. */
export function commandIn(line: string): string {
  const word = /^\S*sh -l?c (.*)$/s.exec(line)?.[1];
  const unquote = (_all: string, single?: string, double?: string, escaped = ""): string =>
    single ?? double?.replace(/\\([\\"$`])/g, "$1") ?? escaped;
  return word?.replace(/'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)/gs, unquote) ?? line;
}

/** The item as a call of one of Pi's tools, if it is a call. */
export function callOf(item: Item): { tool: string; args: object } | undefined {
  switch (item.type) {
    case "commandExecution":
      return { tool: "bash", args: { command: commandIn(item.command) } };
    case "fileChange":
      return { tool: "apply_patch", args: { path: item.changes.map(({ path }) => path).join(", ") } };
    case "dynamicToolCall":
      return { tool: item.tool, args: item.arguments };
    case "webSearch":
      return { tool: "web_search", args: { query: item.query } };
    case "imageView":
      return { tool: "read", args: { path: item.path } };
    default:
      return undefined;
  }
}

export function resultOf({ status = "completed", aggregatedOutput, changes, contentItems }: Item): ToolOutcome {
  const parts = changes?.map(({ diff }) => diff) ?? contentItems?.map(({ text }) => text) ?? [aggregatedOutput];
  return { text: parts.join("\n"), isError: status !== "completed" };
}
