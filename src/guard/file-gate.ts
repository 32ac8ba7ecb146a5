import { closeSync, constants, existsSync, fstatSync, openSync, readlinkSync, type Stats, statSync } from "node:fs";
import { type FileHandle, mkdir, open, readFile } from "node:fs/promises";
import { dirname, relative } from "node:path";
import { isWithin } from "../core/paths.ts";
import type { Guard } from "./guard.ts";
import { realPathOf } from "./real-path.ts";

/** File tools run in the host, where these would show the host's own environment and open files. */
const PROCESS_FOLDERS = ["/proc", "/dev"];

const stampOf = ({ ino, size, mtimeMs }: Stats): string => `${ino}:${size}:${mtimeMs}`;

/** The run's policy, applied to the file tools by real path. */
export class FileGate {
  readonly #guard: Guard;
  /** Each file as the worker last saw all that matters of it. */
  readonly #seen = new Map<string, string>();

  constructor(guard: Guard) {
    this.#guard = guard;
  }

  /** For a file that the worker last saw in an earlier attempt. */
  recall(path: string, seenAt: number): void {
    const real = realPathOf(path);
    const stats = existsSync(real) ? statSync(real) : undefined;
    if (stats) this.#seen.set(real, Math.floor(stats.mtimeMs) <= seenAt ? stampOf(stats) : "changed since");
  }

  /** Gives the real path. */
  checkRead(path: string): string {
    const real = realPathOf(path);
    if (PROCESS_FOLDERS.some((folder) => isWithin(folder, real)) || this.#guard.policy.grantFor(real) === "hidden") {
      throw new Error(`Refused: ${path} holds credentials or private state, and cannot be read.`);
    }
    return real;
  }

  checkWrite(path: string): string {
    const real = realPathOf(path);
    const { policy } = this.#guard;
    // The sandbox protects these at the top of the workspace. Here they can be protected at any depth.
    const isConfig =
      !isWithin(policy.temp, real) &&
      /(^|\/)\.(git|pi)(\/|$)/i.test(relative(policy.territory.workspace, real).replace(/^\.\.\/.*/, ""));
    if (isConfig || policy.grantFor(real) !== "write")
      throw new Error(`Refused: ${path} cannot be written. ${policy.advice}`);
    return real;
  }

  /** The paths below a folder, relative to it, that a search must leave out. */
  hiddenBelow(folder: string): string[] {
    const hidden = [
      ...this.#guard.policy.hiddenBelow(folder),
      ...PROCESS_FOLDERS.filter((path) => isWithin(folder, path)),
    ];
    return hidden.map((path) => relative(folder, path));
  }

  /** Gives a descriptor. `remember`: the worker is being shown the file. */
  openForReading(path: string, remember: boolean): number {
    const real = this.checkRead(path);
    const descriptor = openSync(real, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
    try {
      const stats = this.#confirm(descriptor, real, path);
      if (remember) this.#seen.set(real, stampOf(stats));
      this.#guard.noticeFile(real);
      return descriptor;
    } catch (error) {
      closeSync(descriptor);
      throw error;
    }
  }

  /** `isEdit`: the content was made from the file as it is now, so it overwrites nobody's change. */
  async write(path: string, content: string, isEdit: boolean): Promise<void> {
    const real = this.checkWrite(path);
    const before = statSync(real, { throwIfNoEntry: false });
    const isKnown = !this.#seen.has(real) || !before || this.#seen.get(real) === stampOf(before);
    if (!isKnown && !isEdit)
      throw new Error(`Refused: ${path} has changed since you read it. Read it again, then write.`);
    const text = isEdit ? content : await this.unmask(content, path);

    await mkdir(dirname(real), { recursive: true });
    const file: FileHandle = await open(
      real,
      constants.O_WRONLY | constants.O_CREAT | constants.O_NONBLOCK | constants.O_NOFOLLOW,
    );
    try {
      this.#confirm(file.fd, real, path);
      await file.writeFile(text);
      await file.truncate(Buffer.byteLength(text));
      if (isKnown) this.#seen.set(real, stampOf(await file.stat()));
    } finally {
      await file.close();
    }
    if (!before && this.#guard.policy.territory.scope?.entries.some(({ base, glob }) => base !== "" || glob))
      this.#guard.sandbox?.outdate();
  }

  /** A mask stands for its value in a file that holds that value already. Anywhere else it would replace nothing real. */
  async unmask(text: string, path: string): Promise<string> {
    if (!text.includes("[secret:")) return text;
    const masker = this.#guard.masker();
    this.#guard.noticeFile(this.checkRead(path));
    const masks = masker.masksIn(text);
    const present = masks.length > 0 ? await readFile(this.checkRead(path), "utf8").catch(() => "") : "";
    return masks.reduce((result, [mask, value]) => {
      if (present.includes(value)) return result.replaceAll(mask, () => value);
      if (present.includes(mask)) return result;
      throw new Error(
        `Refused: ${mask} stands for a secret that you were not shown. It can stay in its file, but cannot be put in another.`,
      );
    }, text);
  }

  /** A background job could swap a folder for a link between the check and the opening. Linux can say what was opened. */
  #confirm(descriptor: number, real: string, path: string): Stats {
    const stats = fstatSync(descriptor);
    if (!stats.isFile()) throw new Error(`${path} is ${stats.isDirectory() ? "a folder" : "not an ordinary file"}.`);
    if (process.platform === "linux" && readlinkSync(`/proc/self/fd/${descriptor}`) !== real)
      throw new Error(`${path} moved while it was being opened.`);
    return stats;
  }
}
