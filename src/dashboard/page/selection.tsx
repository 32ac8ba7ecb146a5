import type { VNode } from "preact";
import type { RunRow } from "../../core/protocol/fleet.ts";
import { plural } from "../../core/text/text.ts";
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

/** A contest or a flow takes its members with it, so it stays unless they all go. */
function discardableOf(chosen: RunRow[], all: RunRow[]): RunRow[] {
  const going = new Set(chosen.filter((row) => !isLive(row) && (row.kind || row.changes !== "applied")));
  const members = Map.groupBy(all, ({ group }) => group);
  const goes = (row: RunRow): boolean => going.has(row) && (members.get(row.id) ?? []).every(goes);
  return chosen.filter(goes);
}

interface SelectionBarProps {
  rows: RunRow[];
  all: RunRow[];
  actions: Actions;
  onClear(): void;
}

/** Each button takes those of the selected runs that it can, and says how many they are. */
export function SelectionBar({ rows, all, actions, onClear }: SelectionBarProps): VNode {
  const idsOf = (some: RunRow[]): string[] => some.toSorted((a, b) => a.createdAt - b.createdAt).map(({ id }) => id);
  // A contest or a flow is selected with its members, which hold its changes.
  const unapplied = rows.filter(({ kind, changes }) => !kind && changes === "unapplied");
  const undecided = new Set(
    all.flatMap(({ id, kind, standing }) => (kind === "contest" && standing !== "done" ? id : [])),
  );
  const toApply = idsOf(
    unapplied.filter(({ standing, lost, group = "" }) => standing === "done" && !lost && !undecided.has(group)),
  );
  const leftOut = unapplied.length - toApply.length;
  const toDiscard = idsOf(discardableOf(rows, all));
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
      {leftOut > 0 && <small>Apply leaves out {plural(leftOut, "run")} that did not finish or win.</small>}
    </div>
  );
}
