import { RECEIPTS } from "../client/delegate/delegator.ts";
import { applyAndTell, undoAndTell } from "../client/delegate/landings.ts";
import { labelOf, type Run } from "../core/run/run.ts";
import { plural } from "../core/text/text.ts";
import type { ParentSession } from "./parent-session.ts";

export interface Action {
  key: string;
  label: string;
  takesText?: boolean;
  confirm?: { key: string; question: string };
  /** Resolves with what to tell the user. */
  perform(text: string): Promise<string>;
}

/** What the inspector's keys can do to a run as it is now. */
export function actionsFor(run: Run, parent: ParentSession): Action[] {
  const twice = (key: string, label: string, perform: Action["perform"]): Action => ({
    ...{ key, label, perform },
    confirm: { key, question: `Press ${key} again to ${label} ${labelOf(run)}.` },
  });
  const steer: Action = {
    key: "s",
    label: run.state === "ended" ? "continue" : run.state === "asking" ? "answer" : "steer",
    takesText: true,
    async perform(text) {
      const { delivery, run: now } = await parent.deputy.steer(run, text);
      if (delivery === "resumed") parent.resumed(now);
      return RECEIPTS[delivery];
    },
  };
  if (run.state !== "ended") {
    const wrap = {
      key: "w",
      label: "wrap",
      perform: () => parent.deputy.wrap(run).then(() => "It is told to wrap up."),
    };
    const cancel = twice("c", "cancel", async () => `It ended as ${(await parent.deputy.cancel(run)).outcome}.`);
    if (run.flow) return [cancel];
    return [steer, ...(run.state === "queued" ? [] : [wrap]), cancel];
  }

  const force = run.needsForce !== undefined;
  const apply = twice(
    "a",
    force ? "force-apply" : "apply",
    async () => (await applyAndTell(parent.deputy, [run], { force })).note,
  );
  const work = run.contest ? "all its candidates" : `its changes to ${plural(run.changed?.length ?? 0, "file")}`;
  const discard: Action = {
    key: "x",
    label: "discard",
    // Another key confirms, since a key that is held down must not delete work for good.
    confirm: {
      key: "y",
      question: `Delete ${labelOf(run)} and ${work} for good? Press y to discard, or any other key to keep it.`,
    },
    perform: async () =>
      (await parent.deputy.discard(run)).map(({ run, left }) => `${run}: ${left ?? "discarded."}`).join(" "),
  };
  const isOut = run.unapplied || run.undone;
  const isInCheckout = run.partlyApplied || (!isOut && Boolean(run.changed?.length));
  return [
    ...(run.flow ? [] : [steer]),
    ...(isOut ? [apply] : []),
    ...(isInCheckout ? [twice("u", "undo", async () => (await undoAndTell(parent.deputy, [run])).note)] : []),
    ...(!isInCheckout && (run.unapplied || run.contest) ? [discard] : []),
  ];
}
