import { randomUUID } from "node:crypto";
import { DeputyError } from "../../core/errors.ts";
import type { Dialog, DialogAnswer, DialogRequest } from "../../core/protocol/dialog.ts";
import { labelOf } from "../../core/run/run.ts";
import { AwakeTimer } from "../../system/clock.ts";
import type { RunRecord } from "../runs/record.ts";

/** A front end that has a person asks for dialogs several times a second. One that has shown a dialog gets longer. */
const UNSEEN_MS = 1500;
const ABANDONED_MS = 10_000;

interface OpenDialog {
  dialog: Dialog;
  caller: string;
  /** Its run, and the groups that this is in: a contest can be a step of a flow. */
  runs: (string | undefined)[];
  silence: AwakeTimer;
  settle(answer?: DialogAnswer): void;
}

/** The dialogs of workers' extensions. Each is declined unless a front end keeps saying that a person is there. */
export class Dialogs {
  readonly #open = new Map<string, OpenDialog>();

  get isEmpty(): boolean {
    return this.#open.size === 0;
  }

  async ask(
    record: RunRecord,
    owner: RunRecord | undefined,
    caller: string,
    request: DialogRequest,
    signal: AbortSignal,
  ): Promise<DialogAnswer> {
    const { promise, resolve: settle } = Promise.withResolvers<DialogAnswer>();
    const decline = (): void => settle(undefined);
    const dialog = { ...request, id: randomUUID(), run: record.id, worker: `${record.plan.agent} ${labelOf(record)}` };
    const runs = [record.id, record.group, owner?.group];
    const open = { dialog, caller, runs, settle, silence: new AwakeTimer(UNSEEN_MS, decline) };
    const limit = new AwakeTimer(record.plan.askTimeoutMs, decline);
    this.#open.set(dialog.id, open);
    signal.addEventListener("abort", decline);
    return await promise.finally(() => {
      this.#open.delete(dialog.id);
      signal.removeEventListener("abort", decline);
      for (const timer of [open.silence, limit]) timer.clear();
    });
  }

  /** The dialogs of these runs or groups, or else those of the runs that the caller has started or resumed. */
  showTo(caller: string, runs: string[] | undefined): Dialog[] {
    const shown = [...this.#open.values()].filter((open) =>
      runs ? runs.some((id) => open.runs.includes(id)) : open.caller === caller,
    );
    for (const open of shown) {
      open.silence.clear();
      open.silence = new AwakeTimer(ABANDONED_MS, () => open.settle());
    }
    return shown.map(({ dialog }) => dialog);
  }

  /** An answer to a dialog that is over does nothing. */
  answer(id: string, answer: DialogAnswer): void {
    const open = this.#open.get(id);
    if (!open) return;
    const { method, options } = open.dialog;
    const fits =
      method === "confirm"
        ? typeof answer === "boolean"
        : typeof answer === "string" && (options?.includes(answer) ?? true);
    open.settle(fits ? answer : undefined);
    if (!fits && answer !== undefined)
      throw new DeputyError(`${JSON.stringify(answer)} is no answer to that ${method} dialog, so it was declined.`);
  }
}
