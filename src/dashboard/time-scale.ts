export interface Interval {
  from: number;
  to: number;
}

/** A break takes this share of the time in which something happened. Shorter pauses are drawn as they are. */
const BREAK_SHARE = 0.04;
const LONG_PAUSE = { share: 0.25, ms: 2000 };

/** Places times on an axis from which long pauses are cut out. Positions are in milliseconds from its start. */
export class TimeScale {
  readonly length: number;
  /** The pauses that are cut out, each with where it is drawn. */
  readonly breaks: (Interval & { at: number; width: number })[] = [];
  readonly #start: number;

  constructor(busy: Interval[]) {
    const sorted = busy.toSorted((a, b) => a.from - b.from);
    const pauses: Interval[] = [];
    this.#start = sorted[0]?.from ?? 0;
    let end = this.#start;
    for (const { from, to } of sorted) {
      if (from > end) pauses.push({ from: end, to: from });
      end = Math.max(end, to);
    }
    const busyMs = pauses.reduce((ms, { from, to }) => ms - (to - from), end - this.#start);
    const long = pauses.filter(({ from, to }) => to - from > Math.max(LONG_PAUSE.ms, busyMs * LONG_PAUSE.share));
    // However many breaks there are, they get under half of the axis.
    const width = busyMs * Math.min(BREAK_SHARE, 0.5 / long.length);
    for (const pause of long) this.breaks.push({ ...pause, at: this.positionOf(pause.from), width });
    this.length = this.positionOf(end);
  }

  positionOf(time: number): number {
    const last = this.breaks.findLast(({ from }) => from <= time);
    if (!last) return time - this.#start;
    const { from, to, at, width } = last;
    return time < to ? at + (width * (time - from)) / (to - from) : at + width + time - to;
  }

  /** A position inside a break stands for the break's start. */
  timeAt(position: number): number {
    const last = this.breaks.findLast(({ at }) => at <= position);
    if (!last) return this.#start + position;
    return position < last.at + last.width ? last.from : last.to + position - last.at - last.width;
  }
}
