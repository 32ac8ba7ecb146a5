const MAX_PATIENCE = 64;

/** How things stood when a request was sent. */
export interface Departure {
  /** The requests in flight, this one among them. */
  level: number;
  successes: number;
  limit: number | undefined;
}

/** How many requests a model serves at once, learned from its refusals. */
export class LearnedLimit {
  /** Undefined until the model has refused a request while serving others. */
  limit: number | undefined;
  inFlight = 0;
  #successes = 0;
  /** The highest level at which a request has been served. */
  #proven: number;
  #refusalsInARow = 0;
  #successesAtLimit = 0;
  /** How many rounds of successes come before the next probe. */
  #patience = 1;
  #step = 1;
  #probing = false;

  constructor(remembered?: number) {
    this.limit = remembered;
    this.#proven = remembered ?? 0;
  }

  get isFull(): boolean {
    return this.inFlight >= (this.limit ?? Infinity);
  }

  depart(): Departure {
    return { level: ++this.inFlight, successes: this.#successes, limit: this.limit };
  }

  /** Called first, however the request ended. Gives how many others the model was serving meanwhile. */
  arrive(departure: Departure): number {
    return --this.inFlight + (this.#successes - departure.successes);
  }

  /** `inDemand`: other requests are waiting, so a higher limit would be used. */
  succeeded(departure: Departure, inDemand: boolean): void {
    this.#successes++;
    this.#refusalsInARow = 0;
    this.#proven = Math.max(this.#proven, Math.min(departure.level, this.limit ?? Infinity));
    if (this.limit === undefined || !inDemand || ++this.#successesAtLimit < this.limit * this.#patience) return;
    if (this.#proven < this.limit) return;

    // A probe that met no refusal says that the limit may be far off, so the next is bolder.
    if (this.#probing) [this.#step, this.#patience] = [Math.min(this.#step * 2, this.limit), 1];
    this.limit += this.#step;
    this.#probing = true;
    this.#successesAtLimit = 0;
  }

  /** `costly`: the refusal holds up every request for a while, so probes should be rarer. */
  refused(departure: Departure, othersServed: number, costly: boolean): void {
    // A stray refusal at a level that is known to work says nothing about the limit, and nor does one that met no others.
    const isStray = ++this.#refusalsInARow < 2 && departure.level <= this.#proven;
    if (isStray || othersServed === 0) return;
    const ceiling = this.limit === undefined ? Infinity : this.limit - (departure.limit === this.limit ? 1 : 0);
    this.limit = Math.max(1, Math.min(othersServed, ceiling));
    this.#proven = Math.min(this.#proven, this.limit);
    if (this.#probing) this.#patience = Math.min(MAX_PATIENCE, this.#patience * (costly ? 8 : 2));
    this.#probing = false;
    this.#step = 1;
    this.#successesAtLimit = 0;
  }

  forget(): void {
    this.limit = undefined;
    this.#probing = false;
    this.#patience = 1;
  }
}
