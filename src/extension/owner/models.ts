import { isContextOverflow, isRetryableAssistantError } from "@earendil-works/pi-ai";
import {
  type AgentBeforeSettleEvent,
  type BoundaryResult,
  type CompactionResult,
  compact,
  type ExtensionAPI,
  type ExtensionContext,
  type SessionBeforeCompactEvent,
} from "@earendil-works/pi-coding-agent";
import { messageOf } from "../../core/errors.ts";
import type { OwnerSetup } from "../../core/protocol/setup.ts";
import { classify } from "../../core/run/failure.ts";
import type { ModelChoice } from "../../core/run/plan.ts";

const modelOf = ({ modelRegistry }: ExtensionContext, { model }: ModelChoice): ExtensionContext["model"] =>
  modelRegistry.getAll().find(({ provider, id }) => `${provider}/${id}` === model);

/** Which model the owner is on, which takes over when that fails, and which summarises. */
export class OwnerModels {
  readonly #pi: ExtensionAPI;
  readonly #warn: (text: string) => void;
  #setup: OwnerSetup;
  #status: number | undefined;

  constructor(pi: ExtensionAPI, setup: OwnerSetup, warn: (text: string) => void) {
    this.#pi = pi;
    this.#setup = setup;
    this.#warn = warn;
    pi.on("turn_start", () => {
      this.#status = undefined;
    });
    pi.on("after_provider_response", ({ status }) => {
      this.#status = status;
    });
    pi.on("agent_before_settle", (event, ctx) => this.#fallBack(event, ctx));
    pi.on("session_before_compact", (event, ctx) => this.#compact(event, ctx));
  }

  async adopt(ctx: ExtensionContext, setup: OwnerSetup): Promise<void> {
    this.#setup = setup;
    const choice = await this.#moveTo(ctx, setup.chain);
    if (!choice && setup.thinking) this.#pi.setThinkingLevel(setup.thinking);
  }

  async #moveTo(ctx: ExtensionContext, choices: ModelChoice[]): Promise<ModelChoice | undefined> {
    for (const choice of choices) {
      const model = modelOf(ctx, choice);
      if (!model) continue;
      const hasLogin = await this.#pi.setModel(model);
      if (!hasLogin) continue;
      if (choice.thinking) this.#pi.setThinkingLevel(choice.thinking);
      return choice;
    }
    return undefined;
  }

  /** Pi has made its own retries by now. The failed reply leaves the context, so no tool runs twice. */
  async #fallBack(event: AgentBeforeSettleEvent, ctx: ExtensionContext): Promise<BoundaryResult | undefined> {
    const { chain, retrigger } = this.#setup;
    const entry = ctx.sessionManager.getBranch().findLast(({ type }) => type === "message");
    const reply = entry?.type === "message" ? entry.message : undefined;
    if (!entry || reply?.role !== "assistant" || reply.stopReason !== "error") return undefined;
    const piSays = isContextOverflow(reply) ? "overflow" : isRetryableAssistantError(reply) ? "retry" : undefined;
    const cause = classify({ text: reply.errorMessage ?? "", status: this.#status, piSays }, false);
    const failed = `${ctx.model?.provider}/${ctx.model?.id}`;
    const place = chain.findIndex(({ model }) => model === failed);
    const next = place < 0 || cause === "overflow" ? undefined : await this.#moveTo(ctx, chain.slice(place + 1));
    if (!next) return undefined;
    this.#warn(`Left ${failed} (${cause}) for ${next.model}.`);
    if (!retrigger) return undefined;
    return {
      entries: [...event.entries, { type: "context_edit", targetId: entry.id, replacement: null }],
      continue: true,
    };
  }

  /** If none of its models can, Pi summarises with the owner's own. */
  async #compact(
    { preparation, customInstructions, signal }: SessionBeforeCompactEvent,
    ctx: ExtensionContext,
  ): Promise<{ compaction: CompactionResult } | undefined> {
    const stream = ctx.modelRegistry.streamSimple.bind(ctx.modelRegistry);
    for (const choice of this.#setup.compaction) {
      const model = modelOf(ctx, choice);
      if (!model || signal.aborted) continue;
      try {
        return {
          compaction: await compact(
            preparation,
            model,
            undefined,
            undefined,
            customInstructions,
            signal,
            choice.thinking,
            stream,
          ),
        };
      } catch (error) {
        if (!signal.aborted) this.#warn(`${choice.model} could not summarise: ${messageOf(error)}`);
      }
    }
    return undefined;
  }
}
