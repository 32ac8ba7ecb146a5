import { DeputyError, messageOf } from "../core/errors.ts";
import type { Api, Start, Started, Submission } from "../core/protocol/api.ts";

const MOST_TOGETHER = 100;
const SMALL_TASK = 100_000;

type Waiting = Start & PromiseWithResolvers<Started>;

/** Sends the runs that a program starts together in one call, which costs a fraction of a call for each. */
export class Starter {
  readonly #send: (starts: Start[]) => Promise<ReturnType<Api["start"]>>;
  #waiting: Waiting[] = [];

  constructor(send: (starts: Start[]) => Promise<ReturnType<Api["start"]>>) {
    this.#send = send;
  }

  start(key: string, submission: Submission): Promise<Started> {
    const { task, attachments, ...settings } = submission;
    try {
      // Found out here, since in the call it would fail the other runs too.
      JSON.stringify(settings);
    } catch (error) {
      throw new DeputyError(`A run's options must be JSON data: ${messageOf(error)}`);
    }
    const waiting = { key, submission, ...Promise.withResolvers<Started>() };
    if (this.#waiting.push(waiting) === 1) process.nextTick(() => this.#flush());
    const isLarge = task.length > SMALL_TASK || attachments.length > 0;
    if (isLarge || this.#waiting.length === MOST_TOGETHER) this.#flush();
    return waiting.promise;
  }

  #flush(): void {
    const all = this.#waiting.splice(0);
    if (all.length === 0) return;
    const replies = this.#send(all.map(({ key, submission }) => ({ key, submission })));
    for (const [place, { resolve, reject }] of all.entries()) {
      replies.then(
        ({ [place]: reply = { error: "The service gave no answer.", kind: "service" as const } }) =>
          "error" in reply ? reject(new DeputyError(reply.error, reply.kind)) : resolve(reply),
        reject,
      );
    }
  }
}
