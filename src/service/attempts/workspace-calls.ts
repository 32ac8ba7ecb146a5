import type { WorkspaceCall, WorkspaceCalls } from "../../core/protocol/workspace.ts";
import type { Workspace } from "../workspaces/workspace.ts";

export type WorkspaceHandlers = { [Call in WorkspaceCall]: (path: string) => Promise<WorkspaceCalls[Call]> };

export type UseWorkspace = <T>(work: (workspace: Workspace) => Promise<T>) => Promise<T>;

/** Answers what the host of one attempt asks of its workspace. `beforeCommand` may hold a command back. */
export function workspaceCalls(use: UseWorkspace, beforeCommand: () => Promise<void>): WorkspaceHandlers {
  const tell = (work: (workspace: Workspace) => Promise<void>): Promise<undefined> => use(work).then(() => undefined);
  return {
    edit: () => use((workspace) => workspace.beforeEdit()),
    write: (path) => tell((workspace) => workspace.beforeWrite(path)),
    wrote: (path) => tell((workspace) => workspace.afterWrite(path)),
    extension: () => tell((workspace) => workspace.beforeExtension()),
    view: (path) => use((workspace) => workspace.guardedView(path)),
    async command() {
      await beforeCommand();
      return await use((workspace) => workspace.beforeCommand().then(() => workspace.guardedView()));
    },
    idle: () => use((workspace) => workspace.afterCommand()),
    background: () => use((workspace) => workspace.afterCommand(true)),
  };
}
