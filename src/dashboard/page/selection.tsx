import type { VNode } from "preact";
import type { RunRow } from "../../core/protocol/fleet.ts";
import { ActionButton, type Actions, DiscardButton } from "./actions.tsx";
import { isLive } from "./data.ts";

interface CheckboxProps {
  label: string;
  rows: RunRow[];
  selected: ReadonlySet<string>;
  onToggle(rows: RunRow[]): void;
  /** Those of the list's rows are not, because a key selects the focused row. */
  isInTabOrder?: boolean;
}

export function Checkbox({ label, rows, selected, onToggle, isInTabOrder }: CheckboxProps): VNode {
  const count = selected.size > 0 ? rows.filter(({ id }) => selected.has(id)).length : 0;
  return (
    <input
      type="checkbox"
      aria-label={label}
      tabIndex={isInTabOrder ? 0 : -1}
      checked={count === rows.length}
      indeterminate={count > 0 && count < rows.length}
      onChange={() => onToggle(rows)}
    />
  );
}

/** Each button takes those of the selected runs that it can, and says how many they are. */
export function SelectionBar({ rows, actions, onClear }: { rows: RunRow[]; actions: Actions; onClear(): void }): VNode {
  const idsOf = (some: RunRow[]): string[] => some.toSorted((a, b) => a.createdAt - b.createdAt).map(({ id }) => id);
  // A contest or a flow is selected with its members, which hold its changes.
  const ended = rows.filter((row) => !isLive(row));
  const toApply = idsOf(
    ended.filter(({ kind, changes, lost }) => !kind && changes === "unapplied" && !(lost && rows.length > 1)),
  );
  const keeping = new Set(
    rows.flatMap((row) => (isLive(row) || (!row.kind && row.changes === "applied") ? [row.id, row.group] : [])),
  );
  const toDiscard = idsOf(ended.filter(({ id }) => !keeping.has(id)));
  const toDismiss = idsOf(rows.filter(({ need }) => need && need !== "asking"));
  return (
    <div class="selection">
      <b>{rows.length.toLocaleString()} selected</b>
      {toApply.length > 0 && (
        <ActionButton actions={actions} path="apply" text={toApply.join()} kind="primary">
          {`Apply ${toApply.length}`}
        </ActionButton>
      )}
      {toDismiss.length > 0 && (
        <ActionButton actions={actions} path="dismiss" text={toDismiss.join()}>
          {`Dismiss ${toDismiss.length}`}
        </ActionButton>
      )}
      {toDiscard.length > 0 && <DiscardButton actions={actions} ids={toDiscard} />}
      <button type="button" onClick={onClear}>
        Clear
      </button>
    </div>
  );
}
