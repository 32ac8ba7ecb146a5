import type { VNode } from "preact";
import type { Run } from "../../core/run/run.ts";
import { plural } from "../../core/text/text.ts";
import { followUpOf } from "../patch.ts";
import { ActionButton, type Actions, DiscardButton, Outcome } from "./actions.tsx";
import { type Comments, Diff } from "./diff.tsx";
import { useDraft } from "./drafts.ts";
import { Badge } from "./parts.tsx";

interface ChangesProps {
  run: Run & { state: "ended" };
  /** The parent's, because this panel is gone while a worker resolves a conflict, and the outcome comes after that. */
  actions: Actions;
  /** For a flow, whose steps hold that state. */
  isUndone?: boolean;
}

/** An ended run's diff, with all that can be done about it. */
export function Changes({ run, actions, isUndone = run.undone }: ChangesProps): VNode {
  const { id, unapplied, batch, needsForce, outcome, endedAt, flow } = run;
  const [comments, setComments] = useDraft<Comments>(`comments ${id}`, {});
  const written = Object.values(comments)
    .filter(({ text }) => text.trim() !== "")
    .sort(
      (a, b) =>
        a.path.localeCompare(b.path) || (a.line.after ?? a.line.before ?? 0) - (b.line.after ?? b.line.before ?? 0),
    );
  const send = async (): Promise<void> => {
    if (!(await actions.act(`runs/${id}/resume`, followUpOf(written)))) return;
    setComments(() => ({}));
    // This panel is back only when the run has ended, and by then the receipt is untrue.
    actions.clear();
  };
  const isOut = unapplied || isUndone;
  const isSound = outcome === "done" && !needsForce;
  return (
    <section class="panel card changes">
      <header>
        <h2>
          Changes <Badge word={isUndone ? "undone" : unapplied ? "not applied" : "applied"} />
          {!flow && written.length === 0 && <small>Click a line's number to comment.</small>}
          <span class="actions">
            {written.length > 0 && (
              <button type="button" class="primary" aria-disabled={actions.isBusy} onClick={send}>
                Send {plural(written.length, "comment")}
              </button>
            )}
            {isOut && <DiscardButton actions={actions} ids={[id]} />}
            {isOut && batch && (
              <ActionButton actions={actions} path={`runs/${id}/apply-batch`}>
                Apply its whole batch
              </ActionButton>
            )}
            {isOut ? (
              <ActionButton
                actions={actions}
                path={needsForce ? "force-apply" : "apply"}
                text={id}
                kind={isSound && written.length === 0 ? "primary" : ""}
              >
                {isSound ? "Apply" : "Apply anyway"}
              </ActionButton>
            ) : (
              <ActionButton actions={actions} path={`runs/${id}/undo`}>
                Undo
              </ActionButton>
            )}
          </span>
        </h2>
        <Outcome actions={actions} />
      </header>
      <Diff id={id} stamp={endedAt} review={flow ? undefined : { comments, setComments }} />
    </section>
  );
}
