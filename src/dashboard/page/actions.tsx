import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../../core/errors.ts";
import type { ActionResult } from "../routes.ts";
import { callApi } from "./data.ts";

const RECEIPT_MS = 6000;

export interface Actions {
  /** Resolves with whether it worked. It does nothing while another action is under way. */
  act(path: string, text?: string): Promise<boolean>;
  isBusy: boolean;
  outcome: ActionResult | undefined;
  clear(): void;
}

/** With `keepsReceipts`, the note on a success stays until it is cleared. */
export function useActions(keepsReceipts = false): Actions {
  const [outcome, setOutcome] = useState<ActionResult>();
  const [isBusy, setBusy] = useState(false);
  const isLocked = useRef(false);
  useEffect(() => {
    if (!outcome || outcome.isError || keepsReceipts) return undefined;
    const timer = setTimeout(() => setOutcome(undefined), RECEIPT_MS);
    return () => clearTimeout(timer);
  }, [outcome]);

  const act = async (path: string, text = ""): Promise<boolean> => {
    if (isLocked.current) return false;
    isLocked.current = true;
    setBusy(true);
    setOutcome(undefined);
    const result = await callApi<ActionResult>(path, text).catch((error) => ({
      note: messageOf(error),
      isError: true,
    }));
    isLocked.current = false;
    setBusy(false);
    setOutcome(result);
    return !result.isError;
  };
  return { act, isBusy, outcome, clear: () => setOutcome(undefined) };
}

interface ActionButtonProps {
  actions: Actions;
  path: string;
  text?: string;
  kind?: string;
  children: string;
}

export function ActionButton({ actions, path, text, kind, children }: ActionButtonProps): VNode {
  return (
    <button type="button" class={kind} aria-disabled={actions.isBusy} onClick={() => actions.act(path, text)}>
      {children}
    </button>
  );
}

/** What the last action came to, with a button for the runs that their workers can mend. */
export function Outcome({ actions }: { actions: Actions }): VNode {
  const { headline, note, isError, resolution } = actions.outcome ?? {};
  const frame = useRef<HTMLDivElement>(null);
  useEffect(() => void (note && frame.current?.scrollIntoView({ block: "nearest" })), [actions.outcome]);
  return (
    <div class="outcome" ref={frame}>
      {headline && <b class="error">{headline}</b>}
      <p role="status" class={headline ? "details" : isError ? "error" : "receipt"}>
        {note}
      </p>
      {resolution && (
        <ActionButton actions={actions} path="resolve" text={JSON.stringify(resolution)} kind="primary">
          {resolution.held.length === 1 ? "Resolve with its worker" : "Resolve with their workers"}
        </ActionButton>
      )}
    </div>
  );
}

/** Deleting work takes a second click. */
export function DiscardButton({ actions, ids }: { actions: Actions; ids: string[] }): VNode {
  const [isAsked, setAsked] = useState(false);
  const onClick = (): void => {
    if (isAsked) void actions.act("discard", ids.join());
    setAsked(!isAsked);
  };
  return (
    <button
      type="button"
      class="danger"
      aria-disabled={actions.isBusy}
      onClick={onClick}
      onBlur={() => setAsked(false)}
    >
      {isAsked ? `Delete ${ids.length === 1 ? "it" : `these ${ids.length}`} for good` : "Discard"}
    </button>
  );
}
