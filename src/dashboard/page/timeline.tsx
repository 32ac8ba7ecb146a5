import type { VNode } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import type { RunRow } from "../../core/protocol/fleet.ts";
import { DAY_MS, formatDuration } from "../../core/text/duration.ts";
import { type Interval, TimeScale } from "../time-scale.ts";
import type { Phase, RunTimeline } from "../timeline.ts";
import { callApi, isLive, usePolling } from "./data.ts";
import { RunList } from "./run-list.tsx";

const PHASES: Record<Phase, string> = {
  queued: "Queued",
  slot: "Waiting for a slot",
  model: "Model",
  tool: "Tools",
  asking: "Asking",
};
const MAX_RUNS = 500;
const MAX_ZOOM = 1024;
const TICKS = [0, 0.25, 0.5, 0.75, 1];
/** Starts are aligned by default once the whole range is this many times the longest run, or the bars would be tiny. */
const SPREAD_TO_ALIGN = 8;

const scrollState = { top: 0 };

type Span = Required<RunTimeline["spans"][number]>;
type Bar = RunRow & { spans: Span[]; marks: RunTimeline["marks"]; scale: TimeScale };

/** `now` stands still while the service does not answer. */
export function Timeline({ rows, now }: { rows: RunRow[]; now: number }): VNode {
  const latest = useMemo(() => runsToShow(rows), [rows]);
  const timelines = useTimelines(latest);
  const [choice, setChoice] = useState<boolean>();
  const [{ zoom, centre }, setView] = useState({ zoom: 1, centre: 0.5 });
  const bars = latest.map((row) => barOf(row, now, timelines.get(row.id)));

  const shared = new TimeScale(bars.flatMap(({ spans }) => spans));
  const longest = Math.max(1, ...bars.map(({ scale }) => scale.length));
  const isAligned = choice ?? shared.length > SPREAD_TO_ALIGN * longest;
  const whole = isAligned ? longest : Math.max(1, shared.length);
  const width = whole / zoom;
  const start = (whole - width) * centre;
  const percent = (ms: number): string => `${(100 * ms) / width}%`;

  const draw = (bar: Bar): VNode => {
    const scale = isAligned ? bar.scale : shared;
    const placeOf = ({ from, to }: Interval): { left: string; width: string } => ({
      left: percent(scale.positionOf(from) - start),
      width: percent(scale.positionOf(to) - scale.positionOf(from)),
    });
    const name = bar.name ?? bar.batch;
    return (
      <>
        <span>
          <span class={`dot ${bar.standing}`} title={bar.standing} /> {name && <i>{name}</i>}
          {bar.task}
        </span>
        <span class="track">
          {scale.breaks.map((pause) => (
            <span class="break" style={placeOf(pause)} title={`${formatDuration(pause.to - pause.from)} left out`} />
          ))}
          {bar.spans.map((span) => (
            <span
              class={`span phase-${span.phase}`}
              style={placeOf(span)}
              title={`${PHASES[span.phase]}: ${formatDuration(span.to - span.from)}`}
            />
          ))}
          {bar.marks.map(({ kind, at, title }) => (
            <span class={`mark ${kind}`} style={{ left: percent(scale.positionOf(at) - start) }} title={title} />
          ))}
        </span>
      </>
    );
  };
  const zoomButton = (label: string, sign: string, next: number): VNode => {
    const isPossible = next >= 1 && next <= MAX_ZOOM;
    const onClick = (): void => setView({ zoom: isPossible ? next : zoom, centre });
    return (
      <button type="button" class="repeats" aria-label={label} aria-disabled={!isPossible} onClick={onClick}>
        {sign}
      </button>
    );
  };
  const spanMs = shared.timeAt(shared.length) - shared.timeAt(0);

  return (
    <section class="panel timeline">
      <TimeBreakdown bars={bars} isAll={latest.length === rows.length} />
      <div class="zoom">
        <label>
          <input type="checkbox" checked={isAligned} onChange={() => setChoice(!isAligned)} /> Align starts
        </label>
        {zoom > 1 && (
          <input
            type="range"
            aria-label="Position"
            max={1}
            step={0.25 / zoom}
            value={centre}
            onInput={({ currentTarget }) => setView({ zoom, centre: currentTarget.valueAsNumber })}
          />
        )}
        <span>{zoom}×</span>
        {zoomButton("Zoom out", "−", zoom / 2)}
        {zoomButton("Zoom in", "+", zoom * 2)}
      </div>
      <div class="head">
        <span />
        <span class="axis">
          {TICKS.map((share) => (
            <span
              key={share}
              style={{ left: `${100 * share}%`, translate: `${share === 0 || share === 1 ? -100 * share : -50}%` }}
            >
              {isAligned
                ? formatDuration(start + share * width)
                : clockOf(shared.timeAt(start + share * width), spanMs)}
            </span>
          ))}
        </span>
      </div>
      <RunList rows={bars} rowHeight={26} scrollState={scrollState} draw={draw} />
    </section>
  );
}

/** The newest first. However long the queue, most of the room goes to runs that have started. */
function runsToShow(rows: RunRow[]): RunRow[] {
  const newest = rows.toSorted((a, b) => b.createdAt - a.createdAt);
  const next = newest.filter(({ standing }) => standing === "queued").reverse();
  const started = newest
    .filter(({ standing }) => standing !== "queued")
    .sort((a, b) => Number(isLive(b)) - Number(isLive(a)));
  const shown = started
    .slice(0, MAX_RUNS - Math.min(next.length, MAX_RUNS / 10))
    .sort((a, b) => b.createdAt - a.createdAt);
  return [...shown, ...next].slice(0, MAX_RUNS);
}

const clockOf = (time: number, widthMs: number): string =>
  widthMs > DAY_MS
    ? new Date(time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" })
    : new Date(time).toLocaleTimeString();

/** Polls the timelines of live runs. That of an ended run is fetched once. */
function useTimelines(rows: RunRow[]): Map<string, RunTimeline> {
  const [timelines, setTimelines] = useState(new Map<string, RunTimeline>());
  const fetchedAt = useRef(new Map<string, string>()).current;
  // A queued run's timeline does not change until it starts.
  const stampOf = (row: RunRow): string => `${row.standing} ${row.endedAt}`;
  usePolling(async () => {
    const stale = rows.filter(
      (row) => fetchedAt.get(row.id) !== stampOf(row) || (isLive(row) && row.standing !== "queued"),
    );
    if (stale.length === 0) return;
    const fresh = await callApi<Record<string, RunTimeline>>(`timeline?runs=${stale.map(({ id }) => id)}`);
    for (const row of stale) fetchedAt.set(row.id, stampOf(row));
    setTimelines(new Map([...timelines, ...Object.entries(fresh)]));
  }, 1000);
  return timelines;
}

function barOf(row: RunRow, now: number, { spans, marks }: RunTimeline = { spans: [], marks: [] }): Bar {
  const to = row.endedAt ?? now;
  const { isWaiting } = row;
  const closed = spans.map(
    (span): Span =>
      span.to === undefined
        ? { ...span, to, phase: isWaiting && span.phase === "model" ? "slot" : span.phase }
        : (span as Span),
  );
  const shown = closed.filter((span) => span.to > span.from);
  return { ...row, spans: shown, marks, scale: new TimeScale(shown) };
}

/** Where the time of all these runs went. */
function TimeBreakdown({ bars, isAll }: { bars: Bar[]; isAll: boolean }): VNode {
  const totals = new Map(Object.keys(PHASES).map((phase) => [phase as Phase, 0]));
  for (const { phase, from, to } of bars.flatMap(({ spans }) => spans))
    totals.set(phase, (totals.get(phase) ?? 0) + to - from);
  const sum = [...totals.values()].reduce((a, b) => a + b) || 1;
  const [[most, mostMs] = ["model" as const, 0]] = [...totals].sort(([, a], [, b]) => b - a);
  const share = (ms: number): string => `${Math.round((100 * ms) / sum)}%`;
  const marks = (kind: string): number => bars.flatMap((bar) => bar.marks).filter((mark) => mark.kind === kind).length;
  return (
    <div class="shares">
      <h2>
        {mostMs > 0 ? `Most time: ${PHASES[most].toLowerCase()}, ${share(mostMs)}` : "Reading the runs…"}
        {!isAll && <small> of {MAX_RUNS} recent runs. Filter to see others.</small>}
      </h2>
      <div class="stack">
        {[...totals].map(([phase, ms]) => (
          <span key={phase} class={`phase-${phase}`} style={{ flexGrow: ms }} />
        ))}
      </div>
      <ul class="legend">
        {[...totals].map(([phase, ms]) => (
          <li key={phase}>
            <span class={`swatch phase-${phase}`} /> {PHASES[phase]} <b>{share(ms)}</b>
          </li>
        ))}
        <li>
          <span class="mark retry" /> Retries <b>{marks("retry")}</b>
        </li>
        <li>
          <span class="mark fallback" /> Fallbacks <b>{marks("fallback")}</b>
        </li>
      </ul>
    </div>
  );
}
