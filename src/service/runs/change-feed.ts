import { randomUUID } from "node:crypto";

const MOST_KEPT = 5000;

/** Which runs have changed lately, so that a live view need not fetch them all again. */
export class ChangeFeed {
  readonly #epoch = randomUUID();
  /** In the order of their last changes. */
  readonly #versions = new Map<string, number>();
  #version = 0;
  #forgotten = 0;

  get cursor(): string {
    return `${this.#epoch}.${this.#version}`;
  }

  add(id: string): void {
    this.#versions.delete(id);
    this.#versions.set(id, ++this.#version);
    if (this.#versions.size <= 2 * MOST_KEPT) return;
    for (const [old, version] of this.#versions.entries().take(MOST_KEPT)) {
      this.#versions.delete(old);
      this.#forgotten = version;
    }
  }

  /** Undefined for a cursor that is too old, or another service's. */
  since(cursor: string): string[] | undefined {
    const [epoch, seen] = cursor.split(".");
    if (epoch !== this.#epoch || !(Number(seen) >= this.#forgotten)) return undefined;
    return [...this.#versions].flatMap(([id, version]) => (version > Number(seen) ? [id] : []));
  }
}
