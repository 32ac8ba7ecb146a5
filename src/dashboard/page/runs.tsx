import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { RunRow } from "../../core/protocol/fleet.ts";
import { formatCost } from "../../core/text/describe-run.ts";
import { formatDuration } from "../../core/text/duration.ts";
import { plural } from "../../core/text/text.ts";
import { linesOf, type TreeLine, treeOf } from "../tree.ts";
import type { Actions } from "./actions.tsx";
import { projectName } from "./filters.tsx";
import { Badge } from "./parts.tsx";
import { RunList } from "./run-list.tsx";
import { Checkbox, SelectionBar } from "./selection.tsx";

const INDENT = { px: 18, deepest: 6 };

/** These outlive the view, so that the user can look at a run and come back. */
const kept = { scroll: { top: 0 }, opened: new Map<string, boolean>(), selected: new Set<string>() };

interface RunsProps {
  rows: RunRow[];
  /** Also the runs that a filter hides. */
  all: RunRow[];
  /** The rows are the matches of a filter, which no folded group may hide. */
  isFlat: boolean;
  bulk: Actions;
}

export function Runs({ rows, all, isFlat, bulk }: RunsProps): VNode {
  const [opened, setOpened] = useState(kept.opened);
  const [selected, setSelected] = useState(kept.selected);
  Object.assign(kept, { opened, selected });
  const tree = useMemo(() => treeOf(rows, isFlat), [rows, isFlat]);
  const lines = useMemo(() => linesOf(tree, opened), [tree, opened]);

  const open = ({ id }: TreeLine, isOpen: boolean): void => setOpened(new Map(opened).set(id, isOpen));
  const toggle = (some: RunRow[]): void => {
    const ids = new Set(some.map(({ id }) => id));
    setSelected(ids.isSubsetOf(selected) ? selected.difference(ids) : selected.union(ids));
  };
  const ownRows = ({ row, rows: below }: TreeLine): RunRow[] => (row && !row.kind ? [row] : below);
  const onKey = (line: TreeLine, key: string): boolean => {
    if (key === "x" || (key === " " && line.row)) toggle(ownRows(line));
    else if (key === "ArrowLeft" || key === "ArrowRight") open(line, key === "ArrowRight");
    else return false;
    return true;
  };
  const drawLead = (line: TreeLine): VNode => (
    <span class="lead">
      <Checkbox
        label={`Select ${line.row?.name ?? line.id}`}
        rows={ownRows(line)}
        selected={selected}
        onToggle={toggle}
      />
      {line.children.length > 0 && (
        <button
          type="button"
          class="fold repeats"
          tabIndex={-1}
          aria-label={`Runs under ${line.row?.name ?? line.heading?.title ?? line.id}`}
          aria-expanded={line.isOpen}
          onClick={() => open(line, !line.isOpen)}
        />
      )}
    </span>
  );

  const chosen = selected.size > 0 ? rows.filter(({ id }) => selected.has(id)) : [];
  return (
    <section class="panel runs">
      <div class="line heading">
        <span class="lead">
          <Checkbox label="Select all" rows={rows} selected={selected} onToggle={toggle} isInTabOrder />
        </span>
        {chosen.length > 0 ? (
          <SelectionBar rows={chosen} all={all} actions={bulk} onClear={() => setSelected(new Set())} />
        ) : (
          <div class="head" aria-hidden="true">
            <span>State</span>
            <span>Task</span>
            <span class="wide">Agent and model</span>
            <span class="wide">Project</span>
            <span class="figure wide">Turns</span>
            <span class="figure">Time and cost</span>
          </div>
        )}
      </div>
      <RunList
        {...{ rows: lines, rowHeight: 52, scrollState: kept.scroll, drawLead, onKey }}
        actionOf={(line) => line.heading && (() => open(line, !line.isOpen))}
        draw={(line) => (line.row ? <Row line={line} row={line.row} /> : <Heading line={line} />)}
      />
    </section>
  );
}

const indentOf = ({ depth }: TreeLine): object => ({
  class: depth > 0 ? "nested" : undefined,
  style: { marginLeft: `${Math.max(0, Math.min(depth, INDENT.deepest) - 1) * INDENT.px}px` },
});

/** Such as "3 running, 1 failed, 12 done". */
function countsOf(rows: RunRow[]): string {
  const groups = Map.groupBy(rows, ({ need, standing }) => need ?? standing);
  return [...groups].map(([word, some]) => `${some.length.toLocaleString()} ${word}`).join(", ");
}

function Heading({ line }: { line: TreeLine }): VNode {
  const { heading, rows, cost } = line;
  return (
    <>
      <span class={!line.isOpen && rows.some(({ need }) => need) ? "needs" : undefined}>
        <Badge word={heading?.kind ?? ""} />
      </span>
      <span {...indentOf(line)}>
        <strong>{heading?.title}</strong>
        <small>{countsOf(rows)}</small>
      </span>
      <span class="wide" />
      <span class="wide">{heading?.kind !== "phase" && projectName(rows[0]?.project ?? "")}</span>
      <span class="wide" />
      <span class="figure">
        {plural(rows.length, "run")}
        <small>{formatCost(cost)}</small>
      </span>
    </>
  );
}

function describe({ rows, children, cost }: TreeLine, row: RunRow): string {
  if (children.length > 0 && !row.kind) return `The base of a stack of ${rows.length}, which cost ${formatCost(cost)}`;
  if (children.length > 0) return [`${row.kind}: ${countsOf(rows.slice(1))}`, row.detail ?? []].flat().join(" · ");
  if (row.need === "not applied") return row.detail ?? `${row.standing}, and its changes wait for you`;
  return row.detail ?? [whenOf(row), row.lost ? "another has won" : (row.changes ?? [])].flat().join(" · ");
}

function Row({ line, row }: { line: TreeLine; row: RunRow }): VNode {
  const name = row.name ?? (line.depth === 0 ? (row.batch ?? row.phase) : undefined);
  return (
    <>
      <span class={(line.isOpen ? row.need : line.rows.some(({ need }) => need)) ? "needs" : undefined}>
        <Badge word={row.need ?? row.standing} />
      </span>
      <span {...indentOf(line)}>
        <b>
          {name && <i>{name}</i>}
          {row.task}
        </b>
        <small>
          <code>{row.id}</code> {describe(line, row)}
        </small>
      </span>
      <span class="wide">
        {row.agent}
        <small>{row.model}</small>
      </span>
      <span class="wide" title={row.project}>
        {projectName(row.project)}
      </span>
      <span class="figure wide">{row.turns}</span>
      <span class="figure">
        {row.standing === "queued" && row.turns === 0 ? "–" : formatDuration(row.elapsedMs)}
        <small>{formatCost(row.cost)}</small>
      </span>
    </>
  );
}

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const whenOf = ({ endedAt, createdAt }: RunRow): string => WHEN.format(endedAt ?? createdAt);
