import { setTimeout as sleep } from "node:timers/promises";
import type { Dialog, DialogAnswer } from "../core/protocol/dialog.ts";
import type { Transport } from "./transport.ts";

const POLL_MS = 250;

/** Puts a dialog to a person. `signal` aborts if it no longer needs an answer. */
export type AskPerson = (dialog: Dialog, signal: AbortSignal) => Promise<DialogAnswer>;

export interface DialogOptions {
  /** Runs or groups, or a function that gives them as they are now. Default: those that this client has started or resumed. */
  runs?: string[] | (() => string[]);
  signal?: AbortSignal;
}

/** Shows one dialog at a time, until `signal` aborts. It never rejects, starts no service and keeps no program alive. */
export async function answerDialogs(
  transport: Transport,
  ask: AskPerson,
  { runs, signal = new AbortController().signal }: DialogOptions,
): Promise<void> {
  let shown: { id: string; over: AbortController } | undefined;
  const show = async (dialog: Dialog, over: AbortSignal): Promise<void> => {
    const answer = await ask(dialog, over).catch(() => undefined);
    if (!over.aborted) await transport.call("answerDialog", { id: dialog.id, answer }, { ifNotRunning: null });
  };
  for (;;) {
    await sleep(POLL_MS, undefined, { signal, ref: false }).catch(() => {});
    if (signal.aborted) return;
    const params = { runs: typeof runs === "function" ? runs() : runs };
    const open = await transport.call("dialogs", params, { signal, ifNotRunning: [] }).catch(() => undefined);
    if (!open || open.some(({ id }) => id === shown?.id)) continue;
    shown?.over.abort();
    shown = open[0] && { id: open[0].id, over: new AbortController() };
    if (open[0] && shown) show(open[0], AbortSignal.any([signal, shown.over.signal])).catch(() => {});
  }
}
