export interface Place {
  caller: string;
  /** Items of one lane need the same things, so if the first cannot go, none can. */
  lane: string;
  /** The order of arrival. An item that comes back keeps its ticket, and so its place. */
  ticket: number;
}

/** Callers take turns, and each caller's items go in their order of arrival. One that cannot go holds up no other lane. */
export class FairQueue<T> {
  /** In the order of their turns. */
  readonly #callers = new Map<string, Map<string, T[]>>();
  readonly #places = new Map<T, Place>();

  get size(): number {
    return this.#places.size;
  }

  items(): Iterable<T> {
    return this.#places.keys();
  }

  add(item: T, place: Place): void {
    const lanes = this.#callers.get(place.caller) ?? new Map<string, T[]>();
    const lane = lanes.get(place.lane) ?? [];
    this.#callers.set(place.caller, lanes.set(place.lane, lane));
    lane.splice(lane.findLastIndex((other) => this.#ticketOf(other) < place.ticket) + 1, 0, item);
    this.#places.set(item, place);
  }

  delete(item: T): void {
    const place = this.#places.get(item);
    const lanes = place && this.#callers.get(place.caller);
    const lane = place && lanes?.get(place.lane);
    if (!place || !lanes || !lane) return;
    this.#places.delete(item);
    lane.splice(lane.indexOf(item), 1);
    if (lane.length === 0) lanes.delete(place.lane);
    if (lanes.size === 0) this.#callers.delete(place.caller);
  }

  /** Removes the next item for which `judge` has a ruling. Its caller then goes to the back. */
  take<R>(judge: (item: T) => R | undefined): [item: T, ruling: R] | undefined {
    for (const [caller, lanes] of this.#callers) {
      const heads = [...lanes.values()].flatMap((lane) => lane.slice(0, 1));
      for (const item of heads.sort((a, b) => this.#ticketOf(a) - this.#ticketOf(b))) {
        const ruling = judge(item);
        if (ruling === undefined) continue;
        this.delete(item);
        if (this.#callers.delete(caller)) this.#callers.set(caller, lanes);
        return [item, ruling];
      }
    }
    return undefined;
  }

  #ticketOf(item: T): number {
    return this.#places.get(item)?.ticket ?? 0;
  }
}
