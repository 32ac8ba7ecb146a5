import type { VNode } from "preact";
import type { RunRow } from "../../core/protocol/fleet.ts";
import type { Actions } from "./actions.tsx";
import { isLive } from "./data.ts";
import { useDraft } from "./drafts.ts";

/** The box for a steer, an answer or a follow-up. */
export function Composer({ row, actions }: { row: RunRow; actions: Actions }): VNode {
  const [text, setText] = useDraft(`message ${row.id}`, "");
  const [label, hint] = !isLive(row)
    ? ["Resume", "A follow-up, or nothing to carry on"]
    : row.standing === "asking"
      ? ["Answer", "Your answer"]
      : ["Steer", "Tell the worker something"];
  const isReady = !actions.isBusy && (text.trim() !== "" || !isLive(row));
  const send = async (event: Event): Promise<void> => {
    event.preventDefault();
    if (!isReady) return;
    const wasSent = await actions.act(`runs/${row.id}/${isLive(row) ? "steer" : "resume"}`, text);
    if (wasSent) setText((now) => (now === text ? "" : now));
  };
  return (
    <form onSubmit={send}>
      <textarea
        rows={2}
        aria-label="Message"
        placeholder={hint}
        value={text}
        onInput={({ currentTarget: { value } }) => setText(() => value)}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.shiftKey && !event.isComposing && text.trim() !== "") void send(event);
        }}
      />
      <button type="submit" class={isLive(row) ? "primary" : ""} aria-disabled={!isReady}>
        {label}
      </button>
    </form>
  );
}
