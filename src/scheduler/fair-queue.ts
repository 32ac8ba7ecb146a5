interface Position {
  caller: string;
  /** Items in one lane wait for the same things, so only the first of them needs to be tested. */
  lane: string;
  /** The order of arrival. An item that comes back keeps its ticket, and so its place. */
  ticket: number;
}

/** A round-robin queue across callers, and first in, first out for each. A blocked lane does not block the others. */
export class FairQueue<T> {
  /** Lanes by caller. The first caller in the map has the next turn. */
  readonly #callers = new Map<string, Map<string, T[]>>();
  readonly #positions = new Map<T, Position>();

  get size(): number {
    return this.#positions.size;
  }

  items(): Iterable<T> {
    return this.#positions.keys();
  }

  add(item: T, position: Position): void {
    const lanes = this.#callers.get(position.caller) ?? new Map<string, T[]>();
    const lane = lanes.get(position.lane) ?? [];
    this.#callers.set(position.caller, lanes.set(position.lane, lane));
    lane.splice(lane.findLastIndex((other) => this.#ticketOf(other) < position.ticket) + 1, 0, item);
    this.#positions.set(item, position);
  }

  delete(item: T): void {
    const position = this.#positions.get(item);
    const lanes = position && this.#callers.get(position.caller);
    const lane = position && lanes?.get(position.lane);
    if (!position || !lanes || !lane) return;
    this.#positions.delete(item);
    lane.splice(lane.indexOf(item), 1);
    if (lane.length === 0) lanes.delete(position.lane);
    if (lanes.size === 0) this.#callers.delete(position.caller);
  }

  /** Removes the next item for which `decide` returns a result, and moves its caller to the back. */
  take<R>(decide: (item: T) => R | undefined): [item: T, result: R] | undefined {
    for (const [caller, lanes] of this.#callers) {
      const heads = [...lanes.values()].flatMap((lane) => lane.slice(0, 1));
      for (const item of heads.sort((a, b) => this.#ticketOf(a) - this.#ticketOf(b))) {
        const result = decide(item);
        if (result === undefined) continue;
        this.delete(item);
        this.#callers.delete(caller);
        if (lanes.size > 0) this.#callers.set(caller, lanes);
        return [item, result];
      }
    }
    return undefined;
  }

  #ticketOf(item: T): number {
    return this.#positions.get(item)?.ticket ?? 0;
  }
}
