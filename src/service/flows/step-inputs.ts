import { hash } from "node:crypto";
import { join, resolve } from "node:path";
import { configPathsOf } from "../../config/config-paths.ts";
import { familyOf } from "../../config/models.ts";
import { draftPlan } from "../../config/planning.ts";
import type { Caller } from "../../core/protocol/api.ts";
import { WEB_TOOLS } from "../../core/protocol/web.ts";
import { READING_TOOLS } from "../../core/run/progress.ts";
import { REPORT_TOOL } from "../../core/run/report.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { readPiJson, tryOr } from "../../system/files.ts";
import { expandHome } from "../../system/locations.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import type { Needs } from "../services.ts";
import type { StepRequest } from "./step-options.ts";

const FILE_TOOLS = [...READING_TOOLS, "edit", "write"];

/** The files and folders that a step may have looked at. A command, or a check, can look at all of the project. */
export function pathsSeenBy(runs: Runs, { id, plan, gitEnv, progress }: RunRecord, root: string): string[] {
  if (plan.contest || plan.verify.length > 0) return [root];
  const events = progress.toolCalls === 0 ? [] : runs.folderOf(id).recoverEvents(0);
  const named = events.flatMap((event) => {
    if (event.type !== "tool_start" || event.tool === REPORT_TOOL || WEB_TOOLS.includes(event.tool)) return [];
    if (!FILE_TOOLS.includes(event.tool)) return root;
    const path = resolve(plan.cwd, expandHome(String(event.args.path ?? ".").replace(/^@/, ""), gitEnv));
    return [path, tryOr(path, () => realPathOf(path))];
  });
  const given = [plan.projectContext && "AGENTS.md", plan.base && ".git"];
  return [...new Set([...named, ...given.flatMap((name) => (name ? join(root, name) : []))])];
}

/** A fingerprint of what a step gets from outside its script: its agent, its model and the flow's plain variables. */
export function setupOf(
  { paths, settings }: Needs<"paths" | "settings">,
  caller: Caller,
  flow: RunRecord,
  { agent, runner, model, thinking, cwd }: StepRequest,
): string {
  const where = configPathsOf(paths.agentDir, caller, cwd);
  const { plan, models } = draftPlan(where, { agent, runner, model, thinking }, settings.presetIn(where.cwd));
  const folders = where.projectFolders.flatMap(({ folder, trusted }) => (trusted() ? join(folder, ".pi") : []));
  const piSettings = [paths.agentDir, ...folders.reverse()].map((folder) => readPiJson(join(folder, "settings.json")));
  const { defaultProvider, defaultModel } = Object.assign({}, ...piSettings);
  const { PI_PROVIDER = defaultProvider, PI_MODEL = defaultModel } = caller.env;
  // A family without a login means the caller's model.
  const mayInherit = !plan.runner && (models.candidates.length === 0 || models.candidates.some(familyOf));
  const parts = [
    ...[plan.runner, plan.instructions, plan.promptMode, plan.access, plan.tools, plan.skills],
    ...[models.candidates, models.thinking ?? models.defaultThinking, mayInherit && [PI_PROVIDER, PI_MODEL]],
    Object.entries(flow.variables).sort(),
  ];
  return hash("sha256", JSON.stringify(parts));
}
