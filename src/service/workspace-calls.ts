import type { Verification } from "../core/run.ts";
import type { WorkspaceCall, WorkspaceCalls } from "../core/workspace.ts";
import type { CheckingRun } from "./checks/checks.ts";
import { knowsPort } from "./checks/known-port.ts";
import type { RunRecord } from "./record.ts";
import type { Workshop } from "./workshop.ts";
import type { Attempt } from "./workspaces/workspace.ts";

type Handlers = { [Call in WorkspaceCall]: (results: Verification[]) => Promise<WorkspaceCalls[Call]> };

/** Answers what the host of one attempt asks of its workspace. */
export function workspaceCalls(
  { workspaces, checks, ledger }: Workshop,
  record: RunRecord,
  { env, signal }: Attempt,
): Handlers {
  const run: CheckingRun = {
    id: record.id,
    signal,
    patienceMs: record.plan.checkTimeoutMs,
    knowsPort: (port) => knowsPort(record, [ledger.store.task(record.id), env], port),
  };
  // A sandbox without the network has a loopback of its own.
  const sharesNetwork = record.plan.guard.network || !record.plan.guard.sandbox || process.platform !== "linux";
  return {
    edit: () => workspaces.use(record, (workspace) => workspace.beforeEdit()),
    extension: () => workspaces.use(record, (workspace) => workspace.beforeExtension()).then(() => undefined),
    async command() {
      if (sharesNetwork) await checks.beforeCommand(run);
      return await workspaces.use(record, (workspace) => workspace.view());
    },
    inspect: () => workspaces.use(record, (workspace) => workspace.hasStrayWrites()),
    reset: () => workspaces.use(record, (workspace) => workspace.dropStrayWrites()),
    async check(): Promise<undefined> {
      await workspaces.use(record, (workspace) => workspace.beforeCheck());
      if (sharesNetwork) await checks.begin(run);
    },
    checked: (results) =>
      checks.end(run, results, (port) => {
        const text = `Another run's server on port ${port} could have answered the check, so it was run again alone.`;
        ledger.noteIfPossible(record, { type: "warning", text });
      }),
  };
}
