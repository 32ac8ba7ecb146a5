import type { CallDetails, WorkspaceCall, WorkspaceCalls } from "../../core/protocol/workspace.ts";
import type { ServiceContext } from "../context.ts";
import type { RunRecord } from "../runs/record.ts";
import { knowsPort } from "../verification/known-port.ts";
import type { CheckingRun } from "../verification/port-conflicts.ts";
import type { Attempt, Workspace } from "../workspaces/workspace.ts";

type Handlers = { [Call in WorkspaceCall]: (details: CallDetails) => Promise<WorkspaceCalls[Call]> };

/** Answers what the host of one attempt asks of its workspace. */
export function workspaceCalls(
  { workspaces, checks, ledger }: ServiceContext,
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
  const use = <T>(work: (workspace: Workspace) => Promise<T>): Promise<T> =>
    workspaces.use(record, (workspace) => {
      workspace.requireFolder();
      return work(workspace);
    });
  const tell = (work: (workspace: Workspace) => Promise<void>): Promise<undefined> => use(work).then(() => undefined);
  return {
    edit: () => use((workspace) => workspace.beforeEdit()),
    write: ({ path = "" }) => tell((workspace) => workspace.beforeWrite(path)),
    wrote: ({ path = "" }) => tell((workspace) => workspace.afterWrite(path)),
    extension: () => tell((workspace) => workspace.beforeExtension()),
    view: () => use((workspace) => workspace.guardedView()),
    async command() {
      if (sharesNetwork) await checks.beforeCommand(run);
      return await use((workspace) => workspace.beforeCommand().then(() => workspace.guardedView()));
    },
    idle: () => use((workspace) => workspace.afterCommand()),
    inspect: () => use((workspace) => workspace.hasStrayWrites()),
    reset: () => use((workspace) => workspace.dropStrayWrites()),
    async check(): Promise<undefined> {
      await use((workspace) => workspace.beforeCheck());
      if (sharesNetwork) await checks.begin(run);
    },
    checked: ({ results = [] }) =>
      checks.end(run, results, (port) => {
        const text = `Another run's server on port ${port} could have answered the check, so it was run again alone.`;
        ledger.noteIfPossible(record, { type: "warning", text });
      }),
  };
}
