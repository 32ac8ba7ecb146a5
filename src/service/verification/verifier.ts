import type { SandboxCalls } from "../../core/protocol/host.ts";
import { describeFailures } from "../../core/run/answer-verdict.ts";
import type { EventBody } from "../../core/run/events.ts";
import type { Verification } from "../../core/run/run.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Workspace } from "../workspaces/workspace.ts";
import type { CheckingRun, PortConflicts } from "./port-conflicts.ts";

/** A run's sandbox, wherever its worker is. It is all that an executor has to offer for its runs to be verified. */
export type CheckSandbox = <Name extends keyof SandboxCalls>(
  name: Name,
  ...args: Parameters<SandboxCalls[Name]>
) => Promise<ReturnType<SandboxCalls[Name]>>;

export interface VerifierOptions {
  record: RunRecord;
  sandbox: CheckSandbox;
  useWorkspace<T>(work: (workspace: Workspace) => Promise<T>): Promise<T>;
  ports: PortConflicts;
  checkingRun: CheckingRun;
  emit(event: EventBody): void;
}

const allPassed = (results: Verification[]): boolean => results.every(({ exitCode }) => exitCode === 0);

/** Runs the caller's checks on a worker's result, and decides whether the worker is sent back to mend it. */
export class Verifier {
  readonly #options: VerifierOptions;

  constructor(options: VerifierOptions) {
    this.#options = options;
  }

  /** Gives what the worker must be told to mend, if anything. Without `mayContinue` its work is only checked. */
  async verify(mayContinue: boolean): Promise<string | undefined> {
    const { record, useWorkspace, emit } = this.#options;
    const dropped = await this.#dropStrayWrites();
    await useWorkspace((workspace) => workspace.beforeCheck());
    const results = await this.#checkUndisturbed();
    emit({ type: "verified", results });
    if (allPassed(results) || !mayContinue || record.progress.mendRounds >= record.plan.mendRounds) return undefined;
    emit({ type: "mend" });
    return describeFailures(results, dropped);
  }

  /** A check must see only what would land. Gives the changes that were dropped for that. */
  async #dropStrayWrites(): Promise<string[]> {
    const { useWorkspace, sandbox } = this.#options;
    if (!(await useWorkspace((workspace) => workspace.hasStrayWrites()))) return [];
    // The worker's servers too may be running code that will not land.
    await sandbox("stop");
    return await useWorkspace((workspace) => workspace.dropStrayWrites());
  }

  /** Repeats the checks for as long as another run's server may have had a part in their result. */
  async #checkUndisturbed(): Promise<Verification[]> {
    const { ports, checkingRun, emit } = this.#options;
    const onDoubt = (port: number): void => {
      const text = `Another run's server on port ${port} could have answered the check, so it was run again alone.`;
      emit({ type: "warning", text });
    };
    await ports.begin(checkingRun);
    let results = await this.#check();
    let { again, doubt } = await ports.end(checkingRun, results, onDoubt);
    while (again) {
      const latest = again === "alone" ? await this.#check() : await this.#checkOffline();
      // A check that failed on another run's server may pass without the network.
      if (latest && (again === "alone" || allPassed(latest))) results = latest;
      ({ again, doubt } = await ports.end(checkingRun, latest ?? [], onDoubt));
    }
    if (!doubt) return results;
    const hasPassed = allPassed(results);
    return results.map((one) =>
      hasPassed || one.exitCode !== 0 ? { ...one, exitCode: one.exitCode || 1, tail: `${one.tail}\n[${doubt}]` } : one,
    );
  }

  /** Undefined where the network cannot be closed. */
  async #checkOffline(): Promise<Verification[] | undefined> {
    const { sandbox } = this.#options;
    const isOffline = await sandbox("setOffline", true);
    return isOffline ? await this.#check().finally(() => sandbox("setOffline", false)) : undefined;
  }

  async #check(): Promise<Verification[]> {
    const { record, sandbox, emit } = this.#options;
    const results: Verification[] = [];
    for (const command of record.plan.verify) {
      emit({ type: "verifying", command });
      results.push({ command, ...(await sandbox("check", command)) });
    }
    return results;
  }
}
