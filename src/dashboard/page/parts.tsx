import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

export function Badge({ word }: { word: string }): VNode {
  return <span class={`badge ${word.replace(" ", "-")}`}>{word}</span>;
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

const OVERSCAN_ROWS = 10;
const STEPS: Record<string, number> = {
  ArrowDown: 1,
  j: 1,
  ArrowUp: -1,
  k: -1,
  PageDown: 10,
  PageUp: -10,
  End: Infinity,
  Home: -Infinity,
};

interface RunListProps<Row> {
  rows: Row[];
  rowHeight: number;
  /** Outlives the list, so that going back from a run restores the scroll position and the focus. */
  scrollState: { top: number; id?: string };
  draw(row: Row): VNode;
}

/** A virtual list of links to runs: only the visible rows are rendered. The arrow keys move the focus. */
export function RunList<Row extends { id: string }>({ rows, rowHeight, scrollState, draw }: RunListProps<Row>): VNode {
  const frame = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(scrollState.top);
  scrollState.top = top;
  const [focus, setFocus] = useState({ id: scrollState.id });
  useLayoutEffect(() => {
    frame.current?.scrollTo(0, top);
    scrollState.id = undefined;
  }, []);
  useLayoutEffect(() => frame.current?.querySelector<HTMLElement>(`[data-run="${focus.id}"]`)?.focus(), [focus]);

  const onKeyDown = (event: KeyboardEvent, index: number): void => {
    const step = STEPS[event.key];
    if (!step || !frame.current || event.ctrlKey || event.metaKey) return;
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
        {rows.slice(first, first + count).map((row, offset) => (
          <a
            key={row.id}
            class="row"
            href={`#/run/${row.id}`}
            data-run={row.id}
            onClick={() => Object.assign(scrollState, { id: row.id })}
            style={{ height: `${rowHeight}px` }}
            onKeyDown={(event) => onKeyDown(event, first + offset)}
          >
            {draw(row)}
          </a>
        ))}
      </div>
    </div>
  );
}
