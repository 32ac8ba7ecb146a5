import type { SessionManager } from "@earendil-works/pi-coding-agent";
import { composePrompt, type Prompt, type PromptParts } from "../../core/run/plan.ts";
import type { Guard } from "../../guard/guard.ts";
import { Masker } from "../../guard/secrets/masker.ts";

const MASK_ENTRY = "deputy-mask";

/** The session records what each mask that the worker has seen stands for, so that no later attempt gives it another value. */
export function maskerOf(session: SessionManager, key: string): Masker {
  const shown = session
    .getEntries()
    .flatMap((entry) =>
      entry.type === "custom" && entry.customType === MASK_ENTRY ? [entry.data as [string, string]] : [],
    );
  return new Masker({ key, shown, record: (...pair) => session.appendCustomEntry(MASK_ENTRY, pair) });
}

/** Masks attachments, piped input and earlier results, but not the task that the caller typed. */
export function maskedPrompt(
  { task, inputs, earlier, terms }: PromptParts,
  guard: Guard,
  pipedAt = task.length,
): Prompt {
  for (const input of inputs) if ("text" in input) guard.masker().learnFile(input.text, input.path);
  const masked = <T extends { text: string }>(one: T): T => ({ ...one, text: guard.masker().mask(one.text) });
  const attachments = inputs.map((input) => ("text" in input ? masked(input) : input));
  const piped = pipedAt < task.length ? guard.masker().mask(task.slice(pipedAt)) : "";
  return composePrompt(task.slice(0, pipedAt) + piped, attachments, earlier.map(masked), terms);
}
