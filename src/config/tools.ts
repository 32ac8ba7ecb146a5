import { ASK_TOOL, REPORT_TOOL } from "../core/run/report.ts";
import type { Access } from "../core/run/run.ts";

export const PI_TOOLS = ["read", "bash", "edit", "write", "grep", "find", "ls"];
/** Tools for talking to the caller. An agent has them only if it lists them, and they grant no file access. */
export const CALLER_TOOLS = [ASK_TOOL, REPORT_TOOL];
const WRITING_TOOLS = ["edit", "write"];

/** The tools through which this and other packages delegate or talk to their workers. No worker gets them. */
export const DELEGATING_TOOLS = [
  ...["delegate", "subagent", "Agent", "Task", "SubagentWorkflow"],
  ...["contact_supervisor", "subagent_supervisor", "bg_wait", "get_subagent_result", "steer_subagent"],
];

export function toolsBeyond(access: Access): string[] {
  return { none: PI_TOOLS, read: WRITING_TOOLS, write: [] }[access];
}

export function accessOf(tools: string[]): Access {
  if (tools.some((tool) => WRITING_TOOLS.includes(tool))) return "write";
  return tools.some((tool) => !CALLER_TOOLS.includes(tool)) ? "read" : "none";
}
