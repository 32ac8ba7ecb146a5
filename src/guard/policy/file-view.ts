import { lstatSync, readFileSync, readlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Guard } from "../guard.ts";
import { realPathAmong, realPathOf } from "./real-path.ts";

/** The files as the worker's shell sees them, for the file tools, which run outside the sandbox. */
export interface FileView {
  /** The path by which the worker knows what a path leads to. */
  resolve(path: string): string;
  /** Where that file is for this process. */
  locate(real: string, isWrite?: boolean): string;
  /** Whether a descriptor is of that file. A background job could swap a folder for a link just before the opening. */
  confirms(descriptor: number, located: string): boolean;
  hasPrivateTmp?: true;
}

/** `search`: the tool reads a whole folder. */
export type FileUse = "read" | "write" | "search";

/** Chooses the cheapest view that is right for a tool call. Most workers never need the sandbox for it. */
export class FileViews {
  readonly #guard: Guard;
  #hasPrivateFiles: boolean;
  /** Holds what a scoped writer has written, until it has a sandbox. */
  #drafts: string | undefined;

  constructor(guard: Guard, hasPrivateFiles: boolean) {
    this.#guard = guard;
    this.#hasPrivateFiles = hasPrivateFiles;
  }

  with<T>(path: string, use: FileUse, work: (view: FileView) => Promise<T>): Promise<T> {
    const { policy, sandbox } = this.#guard;
    const isForTmp = use === "write" && policy.isOnlyPrivate(realPathOf(path));
    this.#hasPrivateFiles ||= sandbox !== undefined || isForTmp || (use === "search" && this.#drafts !== undefined);
    return this.#hasPrivateFiles ? this.#asShell(work) : this.#guard.beforeShell(this.#direct(use, work));
  }

  async #direct<T>(use: FileUse, work: (view: FileView) => Promise<T>): Promise<T> {
    if (use === "write" && this.#guard.policy.paths.kind === "scoped")
      this.#drafts = await this.#guard.workspace("edit");
    const drafts = this.#drafts;
    if (!drafts) return await work(PLAIN);
    const locate = (real: string, isWrite = false): string => {
      const draft = this.#inCopy(drafts, real);
      return isWrite || lstatSync(draft, { throwIfNoEntry: false }) ? draft : real;
    };
    return await work(viewOf(locate));
  }

  async #asShell<T>(work: (view: FileView) => Promise<T>): Promise<T> {
    const { root, worktree } = this.#guard.policy.paths;
    const view = await this.#guard.shellView();
    const { relocated } = view;
    const place = (path: string): string => {
      const copy = relocated ?? worktree;
      return copy && isWithin(copy, path) ? join(root, relative(copy, path)) : path;
    };
    if (view.confinement.kind !== "bubblewrap")
      return await work(relocated ? viewOf((real) => this.#inCopy(relocated, real), place) : PLAIN);
    return await this.#guard.openSandbox().use(view, (server) => work(sandboxView(server.root, place)));
  }

  #inCopy(copy: string, real: string): string {
    const { policy } = this.#guard;
    const { root } = policy.paths;
    return isWithin(root, real) && !policy.isLive(real) ? join(copy, relative(root, real)) : real;
  }
}

const isAt = (descriptor: number, path: string): boolean =>
  process.platform !== "linux" || readlinkSync(`/proc/self/fd/${descriptor}`) === path;

export const PLAIN: FileView = { resolve: (path) => realPathOf(path), locate: (real) => real, confirms: isAt };

function viewOf(locate: FileView["locate"], place = (path: string): string => path): FileView {
  return { resolve: (path) => realPathAmong({ place, locate }, path), locate, confirms: isAt };
}

/** An absolute link that is met under /proc/<pid>/root leads out of the sandbox, to a file with the very same path. */
function sandboxView(top: string, place: (path: string) => string): FileView {
  const confirms = (descriptor: number, located: string): boolean => {
    const mount = /^mnt_id:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${descriptor}`, "latin1"))?.[1];
    const mounts = readFileSync(join(top, "../mountinfo"), "latin1");
    return isAt(descriptor, located.slice(top.length)) && `\n${mounts}`.includes(`\n${mount} `);
  };
  return { ...viewOf((real) => top + real, place), confirms, hasPrivateTmp: true };
}
