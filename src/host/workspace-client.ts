import type { AttemptOrder, AttemptUpdate } from "../core/protocol/host.ts";
import type { AskWorkspace } from "../core/protocol/workspace.ts";

/** Asks the service, which owns the run's workspace, to make it ready for what the worker is about to do. */
export class WorkspaceClient {
  readonly #tell: (news: AttemptUpdate) => void;
  readonly #halted: AbortSignal;
  readonly #open = new Map<number, PromiseWithResolvers<unknown>>();
  #asked = 0;

  constructor(tell: (news: AttemptUpdate) => void, halted: AbortSignal) {
    this.#tell = tell;
    this.#halted = halted;
    halted.addEventListener("abort", () => {
      for (const { reject } of this.#open.values()) reject(halted.reason);
    });
  }

  readonly ask: AskWorkspace = async (call, details) => {
    this.#halted.throwIfAborted();
    const ask = ++this.#asked;
    const answer = Promise.withResolvers<unknown>();
    this.#open.set(ask, answer);
    this.#tell({ type: "workspace", ask, call, details });
    return (await answer.promise.finally(() => this.#open.delete(ask))) as never;
  };

  receive({ ask, answer }: AttemptOrder & { type: "workspace" }): void {
    this.#open.get(ask)?.resolve(answer);
  }
}
