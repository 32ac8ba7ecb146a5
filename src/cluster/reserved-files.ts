import { hash } from "node:crypto";
import { appendFileSync, createReadStream, lstatSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { buffer } from "node:stream/consumers";
import { stampOf } from "../system/files.ts";
import type { FileChange, JobInput } from "./protocol.ts";

/** How much of a file is compared to tell a rewrite from an append, and the most that a node starts with. */
const HEAD_BYTES = 2 ** 20;
export const MAX_SENT_MEGABYTES = 50;

/** A reservation's note and log, as a node is to start with them. */
export function packReservedFiles(paths: string[]): NonNullable<JobInput["reservedFiles"]> {
  const fits = (path: string): boolean => (statSync(path, { throwIfNoEntry: false })?.size ?? Infinity) <= HEAD_BYTES;
  return paths.map((path) => ({ path, base64: fits(path) ? readFileSync(path, "base64") : "" }));
}

/** Appends stay appends, so that what the user adds to a file meanwhile is kept. */
export function applyFileChanges(paths: string[], changes: FileChange[] = []): void {
  for (const { place, base64, replaces } of changes) {
    const path = paths[place];
    if (!path) continue;
    mkdirSync(dirname(path), { recursive: true });
    (replaces ? writeFileSync : appendFileSync)(path, base64, "base64");
  }
}

/** Follows a reservation's note or log on a node. */
export class FileFollower {
  readonly path: string;
  readonly #place: number;
  #stamp: string;
  #size: number;
  #head: string;
  #room = MAX_SENT_MEGABYTES * 2 ** 20;

  constructor(path: string, place: number) {
    const content = readFileSync(path);
    this.path = path;
    this.#place = place;
    this.#stamp = stampOf(path);
    this.#size = content.length;
    this.#head = hash("sha256", content.subarray(0, HEAD_BYTES));
  }

  get hasChanged(): boolean {
    return this.#room >= 0 && stampOf(this.path) !== this.#stamp;
  }

  /** What has happened to the file since the last call. After "too large" there is no more. */
  async next(): Promise<FileChange | "too large" | undefined> {
    if (!this.hasChanged) return undefined;
    this.#stamp = stampOf(this.path);
    const stats = lstatSync(this.path, { throwIfNoEntry: false });
    if (!stats?.isFile()) return undefined;
    const head = await this.#read(0, Math.min(stats.size, HEAD_BYTES));
    const replaces = stats.size < this.#size || hash("sha256", head.subarray(0, this.#size)) !== this.#head;
    const start = replaces ? 0 : this.#size;
    this.#room -= stats.size - start;
    if (this.#room < 0) return "too large";
    const bytes = await this.#read(start, stats.size);
    this.#size = start + bytes.length;
    this.#head = hash("sha256", head);
    return replaces || bytes.length > 0
      ? { place: this.#place, base64: bytes.toString("base64"), replaces }
      : undefined;
  }

  /** The end of a file that was too large. A log's result is in its last lines. */
  async tail(): Promise<FileChange | undefined> {
    const stats = lstatSync(this.path, { throwIfNoEntry: false });
    if (this.#room >= 0 || !stats?.isFile()) return undefined;
    const gap = Buffer.from(
      "\n[Deputy left out a part of this file, which is too large to travel. Its end follows.]\n",
    );
    const bytes = Buffer.concat([gap, await this.#read(Math.max(0, stats.size - HEAD_BYTES), stats.size)]);
    return { place: this.#place, base64: bytes.toString("base64"), replaces: false };
  }

  async #read(start: number, end: number): Promise<Buffer> {
    return end > start ? await buffer(createReadStream(this.path, { start, end: end - 1 })) : Buffer.alloc(0);
  }
}
