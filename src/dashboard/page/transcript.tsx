import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { RunRow } from "../../core/protocol/fleet.ts";
import type { Transcript } from "../routes.ts";
import { callApi, isLive, usePolling } from "./data.ts";

const ENTRIES_AT_FIRST = 300;

/** What a run has done. It keeps to the end, unless the reader has scrolled up. */
export function LiveTranscript({ row, task }: { row: RunRow; task: string }): VNode {
  const [{ seq, entries, draft }, setTranscript] = useState<Transcript>({ seq: 0, entries: [], draft: "" });
  const [skipped, setSkipped] = useState<number>();
  const frame = useRef<HTMLElement>(null);
  const seen = useRef({ seq: -1, isAtEnd: true }).current;

  usePolling(async () => {
    if (!isLive(row) && seen.seq === row.seq) return;
    const more = await callApi<Transcript>(`runs/${row.id}/transcript?after=${seq}`);
    seen.seq = isLive(row) ? -1 : row.seq;
    setSkipped(skipped ?? Math.max(0, more.entries.length - ENTRIES_AT_FIRST));
    setTranscript({ ...more, entries: more.entries.length > 0 ? [...entries, ...more.entries] : entries });
  }, 250);
  useLayoutEffect(() => {
    // Below a diff or a contest's candidates, it would take the focus out of view.
    if (frame.current && frame.current.getBoundingClientRect().top < innerHeight / 2)
      frame.current.focus({ preventScroll: true });
  }, []);
  useLayoutEffect(() => {
    if (seen.isAtEnd) frame.current?.scrollTo(0, frame.current.scrollHeight);
  }, [entries, draft]);

  const drawn = useMemo(
    () => withResultsInPlace(entries.slice(skipped)).map((entry) => <Entry key={entry.seq} {...entry} />),
    [entries, skipped],
  );
  return (
    <section
      class="transcript"
      aria-label="Transcript"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
      tabIndex={0}
      ref={frame}
      onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
        seen.isAtEnd = scrollHeight - scrollTop - clientHeight < 40;
      }}
    >
      <Entry label="task" text={task} at={row.createdAt} />
      {Boolean(skipped) && (
        <button type="button" onClick={() => setSkipped(0)}>
          Show {skipped} earlier entries
        </button>
      )}
      {drawn}
      {draft && <Entry label="writing" text={draft} />}
    </section>
  );
}

/** Calls that run side by side end in any order, so each result is moved up to its call. */
function withResultsInPlace(entries: Transcript["entries"]): Transcript["entries"] {
  const calls = new Map<string | undefined, Transcript["entries"]>();
  const groups: Transcript["entries"][] = [];
  for (const entry of entries) {
    const group = (entry.call && entry.label !== "tool" && calls.get(entry.call)) || [];
    if (group.length === 0) groups.push(group);
    group.push(entry);
    calls.set(entry.call, group);
  }
  return groups.flat();
}

function Entry({ label, text, at }: { label: string; text: string; at?: number }): VNode {
  return (
    <div class={`entry entry-${label}`}>
      <span title={at ? new Date(at).toLocaleString() : undefined}>{label}</span>
      <div>
        <p>{text}</p>
      </div>
    </div>
  );
}
