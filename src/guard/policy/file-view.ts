import { lstatSync, readFileSync, readlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Guard } from "../guard.ts";
import { realPathInView, realPathOf } from "./real-path.ts";

/** The files as the worker's shell sees them, for the file tools, which run outside the sandbox. */
export interface FileView {
  /** Follows links, and returns the real path as the worker sees it. */
  resolve(path: string): string;
  /** Translates a real path to one that this process can open. */
  locate(real: string, isWrite?: boolean): string;
  /** Checks an open descriptor, because a background job could swap a folder for a link just before the open. */
  isSameFile(descriptor: number, located: string): boolean;
  hasPrivateTmp?: true;
}

/** `search`: the tool reads a whole folder. */
export type FileUse = "read" | "write" | "search";

/** Chooses the cheapest view that is right for a tool call. Most workers never need the sandbox for it. */
export class FileViews {
  readonly #guard: Guard;
  #hasPrivateFiles: boolean;
  /** The folder that takes a scoped writer's edits until its sandbox starts. */
  #drafts: string | undefined;

  constructor(guard: Guard, hasPrivateFiles: boolean) {
    this.#guard = guard;
    this.#hasPrivateFiles = hasPrivateFiles;
  }

  with<T>(path: string, use: FileUse, work: (view: FileView) => Promise<T>): Promise<T> {
    const { policy, sandbox } = this.#guard;
    const isForTmp = use === "write" && policy.isOnlyPrivate(realPathOf(path));
    this.#hasPrivateFiles ||= sandbox !== undefined || isForTmp || (use === "search" && this.#drafts !== undefined);
    return this.#hasPrivateFiles ? this.#withShellView(work) : this.#guard.beforeShell(this.#withDirectView(use, work));
  }

  async #withDirectView<T>(use: FileUse, work: (view: FileView) => Promise<T>): Promise<T> {
    if (use === "write" && this.#guard.policy.paths.kind === "scoped")
      this.#drafts = await this.#guard.workspace("edit");
    const drafts = this.#drafts;
    if (!drafts) return await work(DIRECT_VIEW);
    const locate = (real: string, isWrite = false): string => {
      const draft = this.#inCopy(drafts, real);
      return isWrite || lstatSync(draft, { throwIfNoEntry: false }) ? draft : real;
    };
    return await work(viewOf(locate));
  }

  async #withShellView<T>(work: (view: FileView) => Promise<T>): Promise<T> {
    const { root, worktree } = this.#guard.policy.paths;
    const view = await this.#guard.shellView();
    const { relocated } = view;
    const toWorkerPath = (path: string): string => {
      const copy = relocated ?? worktree;
      return copy && isWithin(copy, path) ? join(root, relative(copy, path)) : path;
    };
    if (view.confinement.kind !== "bubblewrap")
      return await work(relocated ? viewOf((real) => this.#inCopy(relocated, real), toWorkerPath) : DIRECT_VIEW);
    return await this.#guard.openSandbox().use(view, (server) => work(sandboxView(server.root, toWorkerPath)));
  }

  #inCopy(copy: string, real: string): string {
    const { policy } = this.#guard;
    const { root } = policy.paths;
    return isWithin(root, real) && !policy.isLive(real) ? join(copy, relative(root, real)) : real;
  }
}

const isDescriptorOf = (descriptor: number, path: string): boolean =>
  process.platform !== "linux" || readlinkSync(`/proc/self/fd/${descriptor}`) === path;

export const DIRECT_VIEW: FileView = {
  resolve: (path) => realPathOf(path),
  locate: (real) => real,
  isSameFile: isDescriptorOf,
};

function viewOf(locate: FileView["locate"], toWorkerPath = (path: string): string => path): FileView {
  return { resolve: (path) => realPathInView({ toWorkerPath, locate }, path), locate, isSameFile: isDescriptorOf };
}

/** Checks each opened file's mount too, because an absolute link under /proc/<pid>/root leads out of the sandbox. */
function sandboxView(sandboxRoot: string, toWorkerPath: (path: string) => string): FileView {
  const isSameFile = (descriptor: number, located: string): boolean => {
    const mount = /^mnt_id:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${descriptor}`, "latin1"))?.[1];
    const mounts = readFileSync(join(sandboxRoot, "../mountinfo"), "latin1");
    return isDescriptorOf(descriptor, located.slice(sandboxRoot.length)) && `\n${mounts}`.includes(`\n${mount} `);
  };
  return { ...viewOf((real) => sandboxRoot + real, toWorkerPath), isSameFile, hasPrivateTmp: true };
}
