import { isUtf8 } from "node:buffer";
import {
  closeSync,
  constants,
  fstatSync,
  ftruncateSync,
  mkdirSync,
  openSync,
  type Stats,
  statSync,
  writeFileSync,
} from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, dirname, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { LARGEST_SAVED_BYTES } from "../../core/protocol/workspace.ts";
import type { Guard } from "../guard.ts";
import { STAND_IN_START } from "../secrets/masker.ts";
import { adviceOnReading, adviceOnWriting } from "./advice.ts";
import type { FileView } from "./file-view.ts";

/** File tools run in the host process, so these folders would expose the host's environment and open files. */
const PROCESS_FOLDERS = ["/proc", "/dev"];
/** Through these, macOS shows files at a second path, which the policy's rules would not match. */
const SECOND_PATH = /^\/(\.vol|\.nofollow|\.resolve|System\/Volumes\/Data\/(Users|private))(\/|$)/i;

/** By real path: the file's size and date when the worker last read it, or when an earlier attempt read it. */
type SeenFiles = Map<string, Pick<Stats, "size" | "mtimeMs"> | { seenAt: number }>;

/** Compares only size and date, because a private copy has another inode and keeps dates only to the microsecond. */
function isUnchanged(seen: ReturnType<SeenFiles["get"]>, now: Stats): boolean {
  if (!seen) return true;
  if ("seenAt" in seen) return Math.floor(now.mtimeMs) <= seen.seenAt;
  return seen.size === now.size && Math.abs(seen.mtimeMs - now.mtimeMs) < 0.002;
}

/** What a worker knows of the files that it may want to replace. */
export interface Knowledge {
  seen: SeenFiles;
  /** By real path: the first line that the worker's reads have not reached. It is `Infinity` after the last. */
  firstUnread: Map<string, number>;
  /** Whether a user message or one of the worker's commands has named this file. */
  isMentioned(name: string): boolean;
}

/** Enforces the run's policy on one call of a file tool. Every check uses real paths. */
export class FileGate {
  readonly #guard: Guard;
  readonly #view: FileView;
  readonly #knowledge: Knowledge;

  constructor(guard: Guard, view: FileView, knowledge: Knowledge) {
    this.#guard = guard;
    this.#view = view;
    this.#knowledge = knowledge;
  }

  /** Follows links, and returns the real path as the worker sees it. */
  resolve(path: string): string {
    return this.#view.resolve(path);
  }

  /** Translates a worker's path to one that this process can open. */
  locate(path: string): string {
    return this.#view.locate(this.#view.resolve(path));
  }

  /** Like `locate`, but throws unless the worker may read the file. */
  checkRead(path: string): string {
    return this.#view.locate(this.#resolveReadable(path));
  }

  /** Returns the real path, or throws unless the worker may write the file. */
  checkWrite(path: string): string {
    const real = this.#view.resolve(path);
    const { policy } = this.#guard;
    // The sandbox protects .git and .pi only at the top of the workspace. File tools protect them at any depth.
    const { root } = policy.paths;
    const isConfig = isWithin(root, real) && /(^|\/)\.(git|pi)(\/|$)/i.test(relative(root, real));
    const isOpen = policy.grantFor(real) === "write" && (this.#view.hasPrivateTmp || !policy.isOnlyPrivate(real));
    if ((isConfig && !isWithin(policy.temp, real)) || !isOpen)
      throw new Error(`Refused: ${path} cannot be written. ${adviceOnWriting(policy)}`);
    return real;
  }

  /** The paths below a folder, relative to it, that a search must leave out. */
  hiddenBelow(path: string): string[] {
    const folder = this.#view.resolve(path);
    const hidden = [
      ...this.#guard.policy.hiddenBelow(folder),
      ...PROCESS_FOLDERS.filter((one) => isWithin(folder, one)),
    ];
    return hidden.map((one) => relative(folder, one));
  }

  /** Returns a file descriptor. With `remember`, the file counts as read by the worker. */
  openForReading(path: string, remember: boolean): number {
    const real = this.#resolveReadable(path);
    const located = this.#view.locate(real);
    const descriptor = openSync(located, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
    try {
      const { size, mtimeMs } = this.#checkOpened(descriptor, located, path);
      if (remember) this.#knowledge.seen.set(real, { size, mtimeMs });
      this.#guard.noticeFile(located);
      return descriptor;
    } catch (error) {
      closeSync(descriptor);
      throw error;
    }
  }

  /** An edit is made from the file's current content, so it skips the checks against overwriting unseen changes. */
  async write(path: string, content: string | Buffer, isEdit: boolean): Promise<void> {
    const real = this.checkWrite(path);
    const before = statSync(this.#view.locate(real), { throwIfNoEntry: false });
    const isKnown = !before || isUnchanged(this.#knowledge.seen.get(real), before);
    if (!isKnown && !isEdit)
      throw new Error(`Refused: ${path} has changed since you read it. Read it again, then write.`);
    if (!isEdit && before?.isFile() && before.size > 0) await this.#refuseBlindWrite(real, path, String(content));
    const text = isEdit ? content : await this.unmask(String(content), path);

    const isInPlace = this.#guard.policy.paths.kind === "in-place";
    if (isInPlace && (before?.size ?? 0) > LARGEST_SAVED_BYTES && !this.#guard.policy.isLive(real))
      throw new Error(`Refused: ${path} is too large to be saved for an undo, so it cannot be changed.`);
    if (isInPlace) await this.#guard.workspace("write", real);
    const located = this.#view.locate(real, true);
    // These calls are synchronous, because six trips to the thread pool would be most of the time of a write.
    mkdirSync(dirname(located), { recursive: true });
    const file = openSync(
      located,
      constants.O_WRONLY | constants.O_CREAT | constants.O_NONBLOCK | constants.O_NOFOLLOW,
    );
    try {
      this.#checkOpened(file, located, path);
      writeFileSync(file, text);
      ftruncateSync(file, Buffer.byteLength(text));
      const { size, mtimeMs } = fstatSync(file);
      if (isKnown) this.#knowledge.seen.set(real, { size, mtimeMs });
      if (!isEdit) this.#knowledge.firstUnread.set(real, Infinity);
    } finally {
      closeSync(file);
      this.#guard.maskedFiles.writeBack();
      if (isInPlace) await this.#guard.workspace("wrote", real);
    }
  }

  /** Replaces masks with their values. Throws if the file does not hold a value already, so secrets cannot spread. */
  async unmask(text: string, path: string): Promise<string> {
    if (!text.includes("[secret:") && !text.includes(STAND_IN_START)) return text;
    const masker = this.#guard.masker();
    this.#guard.noticeFile(this.checkRead(path));
    const present = await readFile(this.checkRead(path), "utf8").catch(() => "");
    // Masking the file teaches the masker its values again, in case they were forgotten or found by another attempt.
    masker.mask(present);
    const unmasked = masker.unmask(text, present);
    const left = [...masker.masksIn(unmasked).map(([mask]) => mask), ...masker.tagsIn(unmasked)];
    const foreign = left.find((mask) => !present.includes(mask));
    if (!foreign) return unmasked;
    throw new Error(
      `Refused: ${foreign} stands for a secret that this file does not hold. A mask can stay in its file, but cannot be put in another. If it came from this one, read it again.`,
    );
  }

  /** Refuses to overwrite a file that the worker has not read, or with text that was garbled by decoding. */
  async #refuseBlindWrite(real: string, path: string, content: string): Promise<void> {
    const { seen, firstUnread, isMentioned } = this.#knowledge;
    const isInProject = isWithin(this.#guard.policy.paths.root, real);
    if (isInProject && !seen.has(real) && !isMentioned(basename(real)))
      throw new Error(`Refused: ${path} exists, and you have not read it. Read it first, or choose another name.`);
    if (isInProject && Number.isFinite(firstUnread.get(real)))
      throw new Error(
        `Refused: you have read only part of ${path}, and this would replace all of it. Use edit, or read on from offset=${firstUnread.get(real)}.`,
      );
    if (content.includes("\ufffd") && !isUtf8(await readFile(this.#view.locate(real))))
      throw new Error(
        `Refused: ${path} is not UTF-8, and this would replace the characters that you could not see. Use edit.`,
      );
  }

  #resolveReadable(path: string): string {
    const isPrivate = (one: string): boolean => PROCESS_FOLDERS.some((folder) => isWithin(folder, one));
    const real = isPrivate(path) ? path : this.#view.resolve(path);
    if (isPrivate(real) || SECOND_PATH.test(real) || this.#guard.policy.grantFor(real) === "hidden")
      throw new Error(`Refused: ${adviceOnReading(path, this.#guard.policy)}`);
    return real;
  }

  #checkOpened(descriptor: number, located: string, path: string): Stats {
    const stats = fstatSync(descriptor);
    if (!stats.isFile()) throw new Error(`${path} is ${stats.isDirectory() ? "a folder" : "not an ordinary file"}.`);
    if (!this.#view.isSameFile(descriptor, located)) throw new Error(`${path} moved while it was being opened.`);
    return stats;
  }
}
