import {
  type ExtensionAPI,
  type ExtensionContext,
  getAgentDir,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { DELEGATE, definitionOf } from "../client/delegate/definition.ts";
import type { Delegated } from "../client/delegate/delegator.ts";
import { readRoster } from "../client/delegate/read-roster.ts";
import { ACTIONS, type Arguments, readArguments } from "../client/delegate/request.ts";
import { describeRoster, type Priced } from "../client/delegate/roster.ts";
import { answersOf } from "../core/run/run.ts";
import { oneLine, plural } from "../core/text/text.ts";
import { type Card, cardOf, drawCard } from "./cards.ts";
import type { ParentSession } from "./parent-session.ts";
import { linesComponent } from "./style.ts";
import { sessionTrustOf } from "./trust.ts";

const ROSTER_ENTRY = "deputy-roster";

export function registerTool(pi: ExtensionAPI, parent: ParentSession): void {
  // The service and a host start while the model is still writing the task.
  pi.on("message_update", ({ assistantMessageEvent: event }) => {
    const block = event.type === "toolcall_start" ? event.partial.content[event.contentIndex] : undefined;
    if (block?.type === "toolCall" && block.name === DELEGATE.name) parent.warmUp();
  });
  // The list is read once, at the first prompt, and is kept in the session: a change would void the provider's cache.
  const setRoster = (roster: string | undefined): void => {
    if (parent.roster === roster) return;
    parent.roster = roster;
    registerDelegate(pi, parent);
  };
  pi.on("session_start", (_event, { sessionManager }) => {
    const entry = sessionManager.getEntries().find((one) => one.type === "custom" && one.customType === ROSTER_ENTRY);
    setRoster((entry as { data?: string } | undefined)?.data);
  });
  pi.on("before_agent_start", (_event, ctx) => {
    if (parent.roster !== undefined) return;
    const roster = describeRoster(readRoster(getAgentDir(), ctx.cwd, sessionTrustOf(ctx)), ...modelsOf(ctx));
    pi.appendEntry(ROSTER_ENTRY, roster);
    setRoster(roster);
  });
  registerDelegate(pi, parent);
}

/** The models that have a login, or those that the user has picked among them, and the parent's own. */
function modelsOf({ modelRegistry, scopedModels, model: own }: ExtensionContext): [Priced[], string | undefined] {
  const nameOf = ({ provider, id }: { provider: string; id: string }): string => `${provider}/${id}`;
  const picked = new Set(scopedModels.map(({ model }) => nameOf(model)));
  const models = modelRegistry
    .getAvailable()
    .map((model) => ({ model: nameOf(model), price: model.cost, configured: picked.has(nameOf(model)) }));
  return [models, own && nameOf(own)];
}

export function registerDelegate(pi: ExtensionAPI, parent: ParentSession): void {
  pi.registerTool({
    ...definitionOf({ roster: parent.roster, forks: true, packets: parent.isOwner }),
    promptSnippet: "Hand tasks to worker agents",
    label: "Delegate",
    outputSchema: {
      type: ["object", "array"],
      description: "A run {jobId, state, outcome, text, changed, verification}, or for tasks a list of them",
    },
    prepareArguments: readArguments,

    async execute(_id, call, signal) {
      const result = await parent.delegate(call as Arguments, signal);
      return {
        content: [{ type: "text", text: result.text }],
        details: cardOf(result),
        structuredContent: structuredOf(result) as never,
        isError: result.isError,
      };
    },

    renderCall: (call, theme) =>
      linesComponent(() => [
        `${theme.fg("toolTitle", theme.bold(DELEGATE.name))} ${theme.fg("muted", describeCall(call))}`,
      ]),

    renderResult({ content: [first], details }, { expanded }, theme, context) {
      const card = details?.runs ? details : { runs: [], notes: [first?.type === "text" ? first.text : ""] };
      return drawCard(card, expanded, theme, context);
    },
  } as ToolDefinition<ToolDefinition["parameters"], Card | undefined>);
}

function structuredOf({ jobs: runs, notes, isBatch, text, isError, heldBack }: Delegated): object {
  const jobs = runs.map((job) => {
    const { newest, earlier } = answersOf(job);
    const isMeant = heldBack?.includes(job.contest?.winner ?? job.id) ?? true;
    const note = (isMeant && notes.join("\n")) || undefined;
    return { ...job, text: newest, earlierText: earlier || undefined, replyAt: undefined, note };
  });
  if (jobs.length === 0) return { text, isError };
  return isBatch ? jobs : (jobs[0] as object);
}

/** The arguments are shown while they stream in, so they may be anything. */
function describeCall(given: unknown): string {
  try {
    const { tasks, task, packet, agent, jobId, message, background, ...rest } = readArguments(given);
    const action = message ? "steer" : (ACTIONS.find((key) => key in rest) ?? "wait for");
    if (jobId) return oneLine(`${action} ${jobId} ${message ?? ""}`);
    const flow = rest.script ? "a flow" : rest.flow && `flow ${rest.flow}`;
    const what = tasks ? plural(tasks.length, "task") : (task ?? packet?.goal ?? flow ?? "list the agents");
    return oneLine([agent, background && "in the background", what].filter(Boolean).join(" · "));
  } catch {
    return "";
  }
}
