import type { ExtensionAPI, ExtensionContext, Theme, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { textResult } from "../../core/tool-result.ts";
import type { ParentSession } from "../parent-session.ts";
import { commandRegistrar } from "../register-command.ts";
import { linesComponent } from "../style.ts";
import {
  ACTIONS,
  applyChange,
  describeRemaining,
  describeStep,
  MODES,
  NO_PLAN,
  type OwnerPlan,
  type PlanChange,
  planTitle,
  requireResults,
  STATUSES,
  withRunResults,
} from "./plan.ts";

const ENTRY = "deputy-plan";
const PANEL_STEPS = 12;
const COLOURS = { pending: "text", in_progress: "accent", done: "dim", blocked: "error" } as const;

const text = { type: "string" };
const PARAMETERS = {
  type: "object",
  properties: {
    action: { ...text, enum: ACTIONS },
    goal: text,
    mode: { ...text, enum: MODES },
    steps: {
      type: "array",
      description: "New steps need text. For update and remove, give id",
      items: {
        type: "object",
        properties: {
          id: text,
          text,
          status: { ...text, enum: STATUSES },
          owner: { ...text, description: "Who or which workstream" },
          verification: { ...text, description: "The check that it needs" },
          result: { ...text, description: "What you observed. A step with a verification needs it to be done" },
          jobId: { ...text, description: "A run that does it. Its outcome and checks become the result" },
        },
      },
    },
  },
  required: ["action"],
};

/** Drops empty values and `run`, which only Deputy sets, and accepts a step that is given as a string, or beside the action instead of in a list. */
function normalizeArguments(given: unknown): PlanChange {
  const withoutEmpty = (value: object): object =>
    Object.fromEntries(
      Object.entries(value).filter(
        ([key, inner]) => key !== "run" && (typeof inner === "string" ? inner.trim() : inner),
      ),
    );
  const { action, goal, mode, steps, ...inlineStep } = withoutEmpty(Object(given)) as PlanChange;
  const key = action === "remove" ? "id" : "text";
  const listed = [steps ?? []]
    .flat()
    .map((step) => (typeof step === "object" ? withoutEmpty(step ?? {}) : { [key]: String(step) }));
  const all = (listed.length > 0 ? listed : [inlineStep]).filter((step) => Object.keys(step).length > 0);
  return { ...(withoutEmpty({ action, goal, mode }) as PlanChange), steps: all };
}

/** The plan lives in the conversation's active branch, which compaction leaves whole. */
function planOf({ sessionManager }: ExtensionContext): OwnerPlan {
  const entry = sessionManager.getBranch().findLast((one) => one.type === "custom" && one.customType === ENTRY);
  return entry?.type === "custom" ? (entry.data as OwnerPlan) : NO_PLAN;
}

export function registerTodo(pi: ExtensionAPI, parent: ParentSession): void {
  let isPanelShown = false;
  const showPanel = (ctx: ExtensionContext): void => {
    const plan = planOf(ctx);
    if (ctx.mode === "tui")
      ctx.ui.setWidget(ENTRY, isPanelShown ? (_tui, theme) => linesComponent(() => panelOf(plan, theme)) : undefined);
  };
  const refresh = async (ctx: ExtensionContext, change?: PlanChange): Promise<OwnerPlan> => {
    const changed = (): OwnerPlan => (change ? applyChange(planOf(ctx), change) : planOf(ctx));
    const ids = changed().steps.flatMap(({ jobId }) => jobId ?? []);
    const runs = ids.length > 0 ? await parent.deputy.glance({ runs: ids }) : [];
    const plan = withRunResults(changed(), runs);
    if (change) requireResults(planOf(ctx), plan);
    if (JSON.stringify(plan) !== JSON.stringify(planOf(ctx))) pi.appendEntry(ENTRY, plan);
    showPanel(ctx);
    return plan;
  };

  /** A copy of the plan, if the model's context has no current one. Appending it keeps the prompt cache valid. */
  const reminder = async (
    ctx: ExtensionContext,
  ): Promise<{ customType: string; content: string; display: false } | undefined> => {
    const plan = await refresh(ctx);
    if (plan.steps.every(({ status }) => status === "done")) return undefined;
    const content = describeRemaining(plan);
    const shown = ctx.sessionManager.buildContextEntries().flatMap((entry) => {
      if (entry.type === "custom_message" && entry.customType === ENTRY) return [entry.content];
      const message = entry.type === "message" ? entry.message : undefined;
      return message?.role === "toolResult" && message.toolName === "todo" && !message.isError
        ? [Object(message.content[0]).text]
        : [];
    });
    return shown.at(-1) === content ? undefined : { customType: ENTRY, content, display: false };
  };

  pi.registerTool({
    name: "todo",
    label: "Plan",
    description: "Keep your plan. set_plan replaces it; add, update and remove take steps. Gives what is left to do.",
    parameters: PARAMETERS,
    executionMode: "sequential",
    prepareArguments: normalizeArguments,
    async execute(_call, given, _signal, _onUpdate, ctx) {
      const change = given as PlanChange;
      for (const step of change.steps ?? []) if (step.jobId) step.jobId = await parent.idOf(step.jobId);
      const plan = await refresh(ctx, change);
      return textResult(describeRemaining(plan));
    },
  } as ToolDefinition);
  pi.on("before_agent_start", async (_event, ctx) => ({ message: await reminder(ctx) }));
  pi.on("session_compact", async (_event, ctx) => {
    const message = await reminder(ctx);
    if (message) pi.sendMessage(message, ctx.isIdle() ? { triggerTurn: false } : { deliverAs: "steer" });
  });
  pi.on("session_tree", (_event, ctx) => showPanel(ctx));
  pi.on("agent_settled", async (_event, ctx) => void (await refresh(ctx)));

  commandRegistrar(pi, parent)("todos", "Show or hide the plan", async (_line, ctx) => {
    isPanelShown = !isPanelShown;
    const plan = await refresh(ctx);
    return ctx.mode === "tui" ? [] : [planTitle(plan), ...plan.steps.map(describeStep)];
  });
}

function panelOf(plan: OwnerPlan, theme: Theme): string[] {
  const steps = plan.steps.length > PANEL_STEPS ? plan.steps.filter(({ status }) => status !== "done") : plan.steps;
  const lines = steps.slice(0, PANEL_STEPS).map((step) => theme.fg(COLOURS[step.status], `   ${describeStep(step)}`));
  return [` ${theme.bold(planTitle(plan))}`, ...lines];
}
