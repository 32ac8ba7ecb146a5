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

const SPARE_ROWS = 10;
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
  /** Outlives the list, so that coming back from a run finds the same place. */
  memory: { top: number; id?: string };
  draw(row: Row): VNode;
}

/** Links to runs, of which only those in view are in the page. The arrow keys move among them. */
export function RunList<Row extends { id: string }>({ rows, rowHeight, memory, draw }: RunListProps<Row>): VNode {
  const frame = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(memory.top);
  memory.top = top;
  const [wanted, setWanted] = useState({ id: memory.id });
  useLayoutEffect(() => {
    frame.current?.scrollTo(0, top);
    memory.id = undefined;
  }, []);
  useLayoutEffect(() => frame.current?.querySelector<HTMLElement>(`[data-run="${wanted.id}"]`)?.focus(), [wanted]);

  const onKeyDown = (event: KeyboardEvent, place: number): void => {
    const step = STEPS[event.key];
    if (!step || !frame.current || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const next = Math.max(0, Math.min(rows.length - 1, place + step));
    const { scrollTop, clientHeight } = frame.current;
    frame.current.scrollTop = Math.min(next * rowHeight, Math.max(scrollTop, (next + 1) * rowHeight - clientHeight));
    setTop(frame.current.scrollTop);
    setWanted({ id: rows[next]?.id });
  };

  const count = Math.ceil(screen.height / rowHeight) + 2 * SPARE_ROWS;
  const first = Math.max(0, Math.min(Math.floor(top / rowHeight) - SPARE_ROWS, rows.length - count));
  return (
    <div class="list" ref={frame} onScroll={({ currentTarget }) => setTop(currentTarget.scrollTop)}>
      <div style={{ height: `${rows.length * rowHeight}px`, paddingTop: `${first * rowHeight}px` }}>
        {rows.slice(first, first + count).map((row, offset) => (
          <a
            key={row.id}
            class="row"
            href={`#/run/${row.id}`}
            data-run={row.id}
            onClick={() => Object.assign(memory, { id: row.id })}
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
