import type { AttemptSpec, Stop } from "../core/protocol/host.ts";
import { LIMIT_NAMES, limitNear, limitReached, type Spent } from "../core/run/budget.ts";
import type { WorkerEvent } from "../core/run/events.ts";

const ANSWER_NOW = "Answer with what you have, and say clearly what is unfinished or unchecked.";
const WRAP_UP = `Wrap up now. Call no more tools. ${ANSWER_NOW}`;
const TURNS_TO_WRAP_UP = 3;

/**
 * Stops a worker that was told to wrap up or has spent its budget. The host counts, because an order from the service
 * would arrive too late for the next turn.
 */
export class BudgetEnforcer {
  readonly #spec: AttemptSpec;
  readonly #emit: (event: WorkerEvent) => void;
  readonly #spent: Spent;
  #wrapping: boolean;
  #turnsSinceWrap = 0;
  #timeIsShort = false;
  #hasWarned = false;

  constructor(spec: AttemptSpec, emit: (event: WorkerEvent) => void) {
    this.#spec = spec;
    this.#emit = emit;
    this.#spent = { ...spec.spent };
    this.#wrapping = spec.wrapping;
  }

  wrap(): void {
    this.#wrapping = true;
  }

  timeIsShort(): void {
    this.#timeIsShort = true;
  }

  countToolCall(): void {
    this.#spent.toolCalls++;
  }

  /** Checks the budget before a turn that follows a recovery or a reminder. `afterTurn` covers the others. */
  reasonNotToStart(): Stop | undefined {
    const limit = limitReached(this.#spent, this.#spec.budget);
    return limit && { reason: limit };
  }

  get mayContinue(): boolean {
    return !this.#wrapping && !this.reasonNotToStart();
  }

  reasonToRefuseTools(): string | undefined {
    if (this.#wrapping) return WRAP_UP;
    const { maxToolCalls } = this.#spec.budget;
    return (
      limitReached(this.#spent, { maxToolCalls }) && `Not run: the limit of ${maxToolCalls} tool calls is used up.`
    );
  }

  /** Returns a reason to stop, or a message for the worker. A worker that has just answered gets neither. */
  afterTurn(continues: boolean, attemptCost: number): Stop | string | undefined {
    const { budget, spent: before } = this.#spec;
    const lastCost = before.cost + attemptCost - this.#spent.cost;
    this.#spent.cost += lastCost;
    this.#spent.turns++;
    if (!continues) return undefined;

    const limit = limitReached(this.#spent, budget);
    if (limit) return { reason: limit };
    if (this.#wrapping) {
      this.#turnsSinceWrap++;
      return this.#turnsSinceWrap > TURNS_TO_WRAP_UP ? { reason: "wrap-ignored" } : WRAP_UP;
    }

    const near = this.#timeIsShort ? "wall-clock" : limitNear(this.#spent, budget, lastCost);
    if (!near || this.#hasWarned || this.#spec.plan.hardLimits) return undefined;
    this.#hasWarned = true;
    this.#emit({ type: "warning", text: `The worker was told to wrap up, near its limit on ${LIMIT_NAMES[near]}.` });
    const left =
      near === "turn-cap"
        ? ` Replies left, the final one included: ${(budget.maxTurns ?? 0) - this.#spent.turns}.`
        : "";
    return `You are close to your limit on ${LIMIT_NAMES[near]}, and will be stopped there.${left} Wrap up. ${ANSWER_NOW}`;
  }
}
