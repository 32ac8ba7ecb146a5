import { ancestors, isWithin } from "../paths.ts";
import type { Scope } from "../run/scope.ts";
import type { Variables } from "../variables.ts";

/** `scoped` is a writer with `--files`, or a rewrite. */
export type WorkspaceKind = "reader" | "in-place" | "scoped" | "worktree";

/** The places that matter to a run's guard. All are absolute, and those in the project are the checkout's own. */
export interface RunPaths {
  kind: WorkspaceKind;
  /** The folder that the caller named. */
  cwd: string;
  /** The top of the project that holds it. */
  root: string;
  /** Where a worktree's files really are. */
  worktree?: string;
  agentDir: string;
  /** The run's private folder, which holds its temp folder. */
  scratch: string;
  /** Holds its commands' long outputs. It is the one part of the state folder that the worker may read. */
  logs: string;
  /** Unset for a reader. */
  scope?: Scope;
  /** Hooks and config in the project, which a worker must not change. */
  protected: string[];
  /** Writes here are real in every kind of workspace: `sandbox.write`, and a reservation's note and log. */
  live: string[];
  hidden: string[];
  /** For Codex and Claude Code: the program's own folder, and the one for its sessions. Both are `live`. */
  runner?: { home: string; sessions: string };
}

/** What a sandbox shows at a path. Of the mounts that cover a file, the one with the longest path decides. */
export interface Mount {
  path: string;
  grant: "write" | "read" | "hidden";
  /** What is shown there instead of the real file or folder. With `lower` it is an overlay's upper folder. */
  source?: string;
  /** An overlay's lower folders, the topmost first. */
  lower?: string[];
  /** The path is a symbolic link to this. */
  link?: string;
  /** Landlock leaves it open inside a writable folder, where closing it would also keep out new files. */
  yields?: boolean;
}

/** `systemd` is the command that puts a process under the configured caps. */
export type Confinement = { systemd?: string[] } & (
  | { kind: "bubblewrap" | "seatbelt"; program: string }
  | { kind: "landlock"; program: string; abi: number }
  | { kind: "off" }
  | { kind: "unavailable"; cause: string }
);

export const confines = ({ kind }: Confinement): boolean => kind !== "off" && kind !== "unavailable";

/** Overlays are mounted by `mount` in a namespace around bubblewrap, or by bubblewrap itself. */
export type OverlayMethod = { kind: "mount"; unshare: string[]; mount: string } | { kind: "bubblewrap" };

/** An untracked file that may hold secrets. The worker knows it by `path`, and its bytes are in `file`. */
export interface SecretFile {
  path: string;
  file: string;
  /** Whether the worker's changes to it are written there. */
  lasts: boolean;
}

/** How a run's shell sees its workspace. */
export interface ShellView {
  confinement: Confinement;
  mounts: Mount[];
  /** `folder` is for the overlays' mount points and work folders. */
  overlay?: { method: OverlayMethod; folder: string };
  /** Where nothing can be mounted: the private copy that stands in for the checkout, at a path of its own. */
  relocated?: string;
  variables: Variables;
  /** It has no network, whatever the settings say. */
  isOffline?: boolean;
  /** Files and folders that are too large to be saved for an undo, and so cannot be changed. */
  locked?: string[];
  /** From the service, and then from the host: the files whose values the shell must not see, and those that have any. */
  secretFiles?: SecretFile[];
  masked?: string[];
  /** Why the checkout is read-only, where it would not be otherwise. */
  notice?: string;
}

/** What a host asks of a run's workspace, and what it gets back. */
export interface WorkspaceCalls {
  /** Before a file tool writes. Gives the folder that holds a scoped writer's own files. */
  edit: string | undefined;
  /** Before a tool of an extension, which works outside the sandbox. */
  extension: undefined;
  /** For a writer in place: before and after a file tool writes the file at `path`. */
  write: undefined;
  wrote: undefined;
  /** The files as a command would see them. A `path` names a secret file that the shell has moved or copied there. */
  view: ShellView;
  command: ShellView;
  /** No command, job or tool of an extension is running any more. Gives what the worker must be told. */
  idle: string | undefined;
  /** Like `idle`, but background jobs are still running. */
  background: string | undefined;
}

export type WorkspaceCall = keyof WorkspaceCalls;

export type AskWorkspace = <Call extends WorkspaceCall>(call: Call, path?: string) => Promise<WorkspaceCalls[Call]>;

/** No larger file is saved for an undo, so a worker cannot change one. */
export const LARGEST_SAVED_BYTES = 100 * 2 ** 20;

/** In the run's scratch folder: the tags of the stand-ins that its shell finds in files, one to a line. */
export const MASKS_FILE = "masks";

/** In the run's scratch folder: the time in milliseconds after which none of its commands was running. */
export const DEADLINE_FILE = "deadline";

/** What Pi, Deputy and their kin load from a project. */
export const PROJECT_CONFIG = [".pi", ".agents/agents", ".claude", ".mcp.json"];

/** The folders in `cwd` that hold a locked path. They must not be renamed, because that would move it. */
export function pinnedFolders({ locked = [] }: ShellView, cwd: string): string[] {
  const parents = new Set(locked.flatMap((path) => ancestors(path).slice(1)));
  return [...parents].filter((path) => path !== cwd && isWithin(cwd, path));
}

/** The mount that decides what is shown at a path. */
export function mountAt(mounts: Mount[], path: string): Mount | undefined {
  const covering = mounts.filter((mount) => isWithin(mount.path, path));
  return covering.sort((a, b) => a.path.length - b.path.length).at(-1);
}
