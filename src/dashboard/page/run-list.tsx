import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { linkTo } from "./address.ts";

const OVERSCAN_ROWS = 10;
const STEPS: Record<string, number> = {
  ...{ ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 },
  ...{ PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity },
};

interface RunListProps<Row> {
  rows: Row[];
  rowHeight: number;
  /** Outlives the list, so that going back from a run restores the scroll position and the focus. */
  scrollState: { top: number; id?: string };
  draw(row: Row): ComponentChildren;
  /** Controls that go before the row's link. */
  drawLead?(row: Row): ComponentChildren;
  /** Gives what a click does, for a row that is no link. */
  actionOf?(row: Row): (() => void) | undefined;
  /** Returns whether it has used the key. */
  onKey?(row: Row, key: string): boolean;
}

/** A virtual list of links to runs: only the visible rows are rendered. The arrow keys move the focus. */
export function RunList<Row extends { id: string }>(props: RunListProps<Row>): VNode {
  const { rows, rowHeight, scrollState, draw, drawLead, actionOf, onKey } = props;
  const frame = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(scrollState.top);
  scrollState.top = top;
  const [focus, setFocus] = useState({ id: scrollState.id });
  useLayoutEffect(() => {
    frame.current?.scrollTo(0, top);
    scrollState.id = undefined;
  }, []);
  useLayoutEffect(() => {
    frame.current?.querySelector<HTMLElement>(`[data-run="${CSS.escape(focus.id ?? "")}"]`)?.focus();
  }, [focus]);

  const onKeyDown = (event: KeyboardEvent, row: Row, index: number): void => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (onKey?.(row, event.key)) event.preventDefault();
    const step = STEPS[event.key];
    if (!step || !frame.current) return;
    event.preventDefault();
    const next = Math.max(0, Math.min(rows.length - 1, index + step));
    const { scrollTop, clientHeight } = frame.current;
    frame.current.scrollTop = Math.min(next * rowHeight, Math.max(scrollTop, (next + 1) * rowHeight - clientHeight));
    setTop(frame.current.scrollTop);
    setFocus({ id: rows[next]?.id });
  };

  const count = Math.ceil(screen.height / rowHeight) + 2 * OVERSCAN_ROWS;
  const first = Math.max(0, Math.min(Math.floor(top / rowHeight) - OVERSCAN_ROWS, rows.length - count));
  return (
    <div class="list" ref={frame} onScroll={({ currentTarget }) => setTop(currentTarget.scrollTop)}>
      <div style={{ height: `${rows.length * rowHeight}px`, paddingTop: `${first * rowHeight}px` }}>
        {rows.slice(first, first + count).map((row, offset) => {
          const action = actionOf?.(row);
          const shared = {
            ...{ class: "row", "data-run": row.id, children: draw(row) },
            onKeyDown: (event: KeyboardEvent) => onKeyDown(event, row, first + offset),
          };
          return (
            <div key={row.id} class="line" style={{ height: `${rowHeight}px` }}>
              {drawLead?.(row)}
              {action ? (
                <button type="button" {...shared} onClick={action} />
              ) : (
                <a
                  {...shared}
                  href={linkTo(`run/${row.id}`)}
                  onClick={() => Object.assign(scrollState, { id: row.id })}
                />
              )}
            </div>
          );
        })}
      </div>
    </div>
  );
}
