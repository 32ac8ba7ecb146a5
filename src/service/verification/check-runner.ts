import { messageOf } from "../../core/errors.ts";
import type { SandboxCall, SandboxCalls } from "../../core/protocol/host.ts";
import type { EventBody } from "../../core/run/events.ts";
import type { Verification } from "../../core/run/run.ts";
import type { RunClock } from "../attempts/run-clock.ts";
import type { UseWorkspace } from "../attempts/workspace-calls.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Workspace } from "../workspaces/workspace.ts";
import { allPassed, type CheckingRun, type PortConflicts } from "./port-conflicts.ts";

/** A run's sandbox, wherever its worker is. It is all that an executor has to offer for its runs to be verified. */
export type CheckSandbox = <Name extends keyof SandboxCalls>(
  name: Name,
  ...args: Parameters<SandboxCalls[Name]>
) => Promise<ReturnType<SandboxCalls[Name]>>;

export interface CheckParts {
  record: RunRecord;
  sandbox: CheckSandbox;
  useWorkspace: UseWorkspace;
  ports: PortConflicts;
  checkingRun: CheckingRun;
  clock: RunClock;
  emit(event: EventBody): void;
}

interface Place {
  sandbox: CheckSandbox;
  commands: string[];
  copy?: (EventBody & { type: "verifying" })["copy"];
}

/** Runs a run's checks, on its own files or on a copy of them. */
export class CheckRunner {
  readonly #parts: CheckParts;

  constructor(parts: CheckParts) {
    this.#parts = parts;
  }

  inWorkspace(): Promise<Verification[]> {
    const { sandbox, record } = this.#parts;
    return this.#checkUndisturbed({ sandbox, commands: record.plan.verify });
  }

  /** Undefined if no copy can be made. The time does not count against the worker, who did not ask for it. */
  async inCopy(
    copy: Place["copy"],
    commands: string[],
    ...files: Parameters<Workspace["copyWith"]>
  ): Promise<Verification[] | undefined> {
    const {
      record,
      useWorkspace,
      checkingRun: { signal },
      clock,
      emit,
    } = this.#parts;
    clock.pause();
    try {
      const { guard, close } = await useWorkspace((workspace) => workspace.copyWith(...files));
      const sandbox: CheckSandbox = async (name, ...args) => {
        const answer = await guard.serve({ name, args } as SandboxCall, {
          timeoutMs: record.plan.checkTimeoutMs,
          signal,
        });
        signal.throwIfAborted();
        return answer as never;
      };
      return await this.#checkUndisturbed({ sandbox, commands, copy }).finally(close);
    } catch (error) {
      signal.throwIfAborted();
      emit({ type: "warning", text: `The check could not be run in a private copy: ${messageOf(error)}` });
      return undefined;
    } finally {
      if (!signal.aborted) clock.resume();
    }
  }

  /** A check that another run's server may have answered counts as failed. */
  async #checkUndisturbed(place: Place): Promise<Verification[]> {
    const { ports, checkingRun, emit } = this.#parts;
    const onDoubt = (port: number): void => {
      const text = `Another run's server on port ${port} could have answered the check, so it was run again alone.`;
      emit({ type: "warning", text });
    };
    const { results, doubt } = await ports.checkUndisturbed(checkingRun, {
      check: () => this.#check(place),
      setOffline: (isOffline) => place.sandbox("setOffline", isOffline),
      onDoubt,
    });
    if (!doubt) return results;
    const hasPassed = allPassed(results);
    return results.map((one) =>
      hasPassed || one.exitCode !== 0 ? { ...one, exitCode: one.exitCode || 1, tail: `${one.tail}\n[${doubt}]` } : one,
    );
  }

  async #check({ sandbox, commands, copy }: Place): Promise<Verification[]> {
    const { emit, record } = this.#parts;
    const results: Verification[] = [];
    for (const command of commands) {
      emit({ type: "verifying", command: copy === "scored" ? (record.plan.score ?? "") : command, copy });
      results.push({ command, ...(await sandbox("check", command)) });
    }
    return results;
  }
}
