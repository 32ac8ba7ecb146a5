import type { AssistantMessage, Usage as PiUsage, ToolResultMessage } from "@earendil-works/pi-ai";
import type { AgentSessionEvent } from "@earendil-works/pi-coding-agent";
import type { ReplyStop, WorkerEvent } from "../../core/run/events.ts";
import type { Usage } from "../../core/run/run.ts";
import { clip } from "../../core/text/text.ts";
import { textIn } from "../../core/tool-result.ts";
import type { ToolUse } from "../loop-detector.ts";

const PREVIEW_CHARS = 2000;

/** Translates Pi's events into Deputy's, so that nothing outside the host depends on Pi's format. */
export function translate(event: AgentSessionEvent): WorkerEvent | undefined {
  switch (event.type) {
    case "message_end":
      return event.message.role === "assistant" ? replyOf(event.message) : undefined;
    case "tool_execution_start":
      return { type: "tool_start", call: event.toolCallId, tool: event.toolName, args: previewOf(event.args) };
    case "tool_execution_end": {
      const output = bothEndsOf(textIn(event.result?.content ?? []));
      return { type: "tool_end", call: event.toolCallId, tool: event.toolName, isError: event.isError, output };
    }
    case "compaction_end":
      return event.aborted ? undefined : { type: "compaction", error: event.errorMessage };
    default:
      return undefined;
  }
}

export function replyOf(message: AssistantMessage): WorkerEvent & { type: "reply" } {
  return {
    type: "reply",
    model: `${message.provider}/${message.model}`,
    stop: stopOf(message),
    text: textIn(message.content),
    error: message.errorMessage && clip(message.errorMessage, PREVIEW_CHARS),
    usage: usageOf(message.usage),
    calls: message.content.flatMap((block) => (block.type === "toolCall" ? [block.name] : [])),
  };
}

/** A turn's tool calls, each with its whole result. */
export function toolUsesIn({
  message,
  toolResults,
}: {
  message: AssistantMessage;
  toolResults: ToolResultMessage[];
}): ToolUse[] {
  return message.content
    .filter((block) => block.type === "toolCall")
    .map(({ id, name, arguments: args }) => {
      const { content = [] } = toolResults.find(({ toolCallId }) => toolCallId === id) ?? {};
      return { tool: name, args, result: content.map((part) => (part.type === "text" ? part.text : part.data)).join() };
    });
}

/** Some providers say "stop" after tool calls, and Pi runs them all the same. */
function stopOf({ stopReason, content }: AssistantMessage): ReplyStop {
  if (stopReason === "length" || stopReason === "aborted") return stopReason;
  if (stopReason !== "stop" && stopReason !== "toolUse") return "error";
  return stopReason === "toolUse" || content.some((block) => block.type === "toolCall") ? "tools" : "answer";
}

export function usageOf(usage: PiUsage | undefined): Usage {
  const { input = 0, output = 0, cacheRead = 0, cacheWrite = 0, cost } = usage ?? {};
  return { input, output, cacheRead, cacheWrite, cost: cost?.total ?? 0 };
}

/** Keeps the end of a long output too, because errors are usually there. */
export function bothEndsOf(text: string): string {
  const half = PREVIEW_CHARS / 2;
  return text.length <= PREVIEW_CHARS ? text : `${clip(text, half - 1)}\n${text.slice(-half).toWellFormed()}`;
}

export function previewOf(args: unknown): Record<string, unknown> {
  const shorten = (value: unknown): unknown => {
    const text = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
    return text.length > PREVIEW_CHARS ? clip(text, PREVIEW_CHARS) : value;
  };
  return Object.fromEntries(Object.entries(Object(args)).map(([name, value]) => [name, shorten(value)]));
}
