/** Matches the answers that come over a connection to the calls that were sent on it. */
export class PendingCalls {
  readonly #open = new Map<number, PromiseWithResolvers<unknown>>();
  #last = 0;
  #failure: unknown;

  get size(): number {
    return this.#open.size;
  }

  /** `send` gets the number that the answer has to carry. */
  call<Answer>(send: (ask: number) => void): Promise<Answer> {
    if (this.#failure) return Promise.reject(this.#failure);
    const ask = ++this.#last;
    const answer = Promise.withResolvers<unknown>();
    this.#open.set(ask, answer);
    send(ask);
    return answer.promise.finally(() => this.#open.delete(ask)) as Promise<Answer>;
  }

  answer(ask: number, answer: unknown): void {
    this.#open.get(ask)?.resolve(answer);
  }

  /** Rejects the open calls, and all later ones. */
  close(failure: unknown): void {
    this.#failure ??= failure;
    for (const { reject } of this.#open.values()) reject(failure);
  }
}
