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

/** Chooses the owner's model, its fallback after a failure, and the model for compaction. */
export class OwnerModels {
  readonly #pi: ExtensionAPI;
  readonly #warn: (text: string) => void;
  #setup: OwnerSetup;
  #httpStatus: number | undefined;

  constructor(pi: ExtensionAPI, setup: OwnerSetup, warn: (text: string) => void) {
    this.#pi = pi;
    this.#setup = setup;
    this.#warn = warn;
    pi.on("turn_start", () => {
      this.#httpStatus = undefined;
    });
    pi.on("after_provider_response", ({ status }) => {
      this.#httpStatus = status;
    });
    pi.on("agent_before_settle", (event, ctx) => this.#fallBack(event, ctx));
    pi.on("session_before_compact", (event, ctx) => this.#compact(event, ctx));
  }

  async applySetup(ctx: ExtensionContext, setup: OwnerSetup): Promise<void> {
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

  /** Moves to the next model after Pi's own retries. Only the failed reply is dropped, so no tool runs twice. */
  async #fallBack(event: AgentBeforeSettleEvent, ctx: ExtensionContext): Promise<BoundaryResult | undefined> {
    const { chain, retrigger } = this.#setup;
    const entry = ctx.sessionManager.getBranch().findLast(({ type }) => type === "message");
    const reply = entry?.type === "message" ? entry.message : undefined;
    if (!entry || reply?.role !== "assistant" || reply.stopReason !== "error") return undefined;
    const piSays = isContextOverflow(reply) ? "overflow" : isRetryableAssistantError(reply) ? "retry" : undefined;
    const cause = classify({ text: reply.errorMessage ?? "", status: this.#httpStatus, piSays }, false);
    const failed = `${ctx.model?.provider}/${ctx.model?.id}`;
    const index = chain.findIndex(({ model }) => model === failed);
    const next = index < 0 || cause === "overflow" ? undefined : await this.#moveTo(ctx, chain.slice(index + 1));
    if (!next) return undefined;
    this.#warn(`Left ${failed} (${cause}) for ${next.model}.`);
    if (!retrigger) return undefined;
    return {
      entries: [...event.entries, { type: "context_edit", targetId: entry.id, replacement: null }],
      continue: true,
    };
  }

  /** Summarises with the first compaction model that works. If none does, Pi uses the owner's model. */
  async #compact(
    { preparation, customInstructions: focus, signal }: SessionBeforeCompactEvent,
    ctx: ExtensionContext,
  ): Promise<{ compaction: CompactionResult } | undefined> {
    const stream = ctx.modelRegistry.streamSimple.bind(ctx.modelRegistry);
    for (const choice of this.#setup.compaction) {
      const model = modelOf(ctx, choice);
      if (!model || signal.aborted) continue;
      try {
        const { thinking } = choice;
        const compaction = await compact(preparation, model, undefined, undefined, focus, signal, thinking, stream);
        return { compaction };
      } catch (error) {
        if (!signal.aborted) this.#warn(`${choice.model} could not summarise: ${messageOf(error)}`);
      }
    }
    return undefined;
  }
}
