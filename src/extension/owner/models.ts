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
import { COOLDOWN_MS, classify } from "../../core/run/failure.ts";
import type { ModelChoice } from "../../core/run/plan.ts";

const ENTRY = "deputy-fallback";

type Choice = Pick<ModelChoice, "model" | "thinking">;

/** A model that the owner left after a failure, with the thinking level that it had and the end of its cooldown. */
type LeftModel = Choice & { until: number };

/** The models that the owner has left, oldest first. Any other change of model, such as the user's, empties the list. */
function leftModels({ sessionManager }: ExtensionContext): LeftModel[] {
  const entry = sessionManager
    .getEntries()
    .findLast((one) => one.type === "model_change" || (one.type === "custom" && one.customType === ENTRY));
  return entry?.type === "custom" ? (entry.data as LeftModel[]) : [];
}

const modelOf = ({ modelRegistry }: ExtensionContext, { model }: Choice): ExtensionContext["model"] =>
  modelRegistry.getAll().find(({ provider, id }) => `${provider}/${id}` === model);

/** Chooses the owner's model, its fallback after a failure, the return from that, and the model for compaction. */
export class OwnerModels {
  readonly #pi: ExtensionAPI;
  readonly #warn: (text: string) => void;
  /** The models that have failed since the last good reply to this prompt. None is asked twice. */
  readonly #failed = new Set<string>();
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
    pi.on("message_end", ({ message }) => {
      if (message.role === "assistant" && message.stopReason !== "error") this.#failed.clear();
    });
    pi.on("agent_settled", () => this.#failed.clear());
    pi.on("before_agent_start", (_event, ctx) => this.#returnFromFallback(ctx));
    pi.on("agent_before_settle", (event, ctx) => this.#fallBack(event, ctx));
    pi.on("session_before_compact", (event, ctx) => this.#compact(event, ctx));
  }

  async applySetup(ctx: ExtensionContext, setup: OwnerSetup): Promise<void> {
    this.#setup = setup;
    const choice = await this.#moveTo(ctx, setup.chain);
    if (!choice && setup.thinking) this.#pi.setThinkingLevel(setup.thinking);
  }

  /** Cancels the return from a fallback. Pi records no change of model for a conversation that is resumed with `--model`. */
  stay(ctx: ExtensionContext): void {
    if (leftModels(ctx).length > 0) this.#pi.appendEntry(ENTRY, []);
  }

  async #moveTo(ctx: ExtensionContext, choices: Choice[]): Promise<Choice | undefined> {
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

  /** Records the models that are still left behind. Going back to one ends the fallbacks that came after it. */
  #recordMove(left: LeftModel[], to: Choice): void {
    const index = left.findIndex(({ model }) => model === to.model);
    this.#pi.appendEntry(ENTRY, index < 0 ? left : left.slice(0, index));
  }

  /** Without `retrigger` the owner stays, because a model that still fails would cost the user a prompt. */
  async #returnFromFallback(ctx: ExtensionContext): Promise<void> {
    const { chain, retrigger } = this.#setup;
    if (!retrigger) return;
    const left = leftModels(ctx);
    const cooled = left.filter(({ model, until }) => until <= Date.now() && chain.some((one) => one.model === model));
    const choice = await this.#moveTo(ctx, cooled);
    if (!choice) return;
    this.#recordMove(left, choice);
    if (ctx.hasUI) ctx.ui.notify(`Deputy: Back on ${choice.model}.`);
  }

  /** Moves on round the chain after Pi's own retries. Only the failed reply is dropped, so no tool runs twice. */
  async #fallBack(event: AgentBeforeSettleEvent, ctx: ExtensionContext): Promise<BoundaryResult | undefined> {
    const { chain, retrigger } = this.#setup;
    const entry = ctx.sessionManager.getBranch().findLast(({ type }) => type === "message");
    const reply = entry?.type === "message" ? entry.message : undefined;
    if (!entry || reply?.role !== "assistant" || reply.stopReason !== "error") return undefined;
    const piSays = isContextOverflow(reply) ? "overflow" : isRetryableAssistantError(reply) ? "retry" : undefined;
    const cause = classify({ text: reply.errorMessage ?? "", status: this.#httpStatus, piSays }, false);
    const failed = `${ctx.model?.provider}/${ctx.model?.id}`;
    const index = chain.findIndex(({ model }) => model === failed);
    if (index < 0 || cause === "overflow") return undefined;
    this.#failed.add(failed);
    const until = Date.now() + (COOLDOWN_MS[cause] ?? 0);
    const left = [...leftModels(ctx), { model: failed, thinking: this.#pi.getThinkingLevel(), until }];
    const untried = [...chain.slice(index), ...chain.slice(0, index)]
      .filter(({ model }) => !this.#failed.has(model))
      .map((choice) => left.find(({ model }) => model === choice.model) ?? choice);
    const next = await this.#moveTo(ctx, untried);
    if (!next) return undefined;
    this.#recordMove(left, next);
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
