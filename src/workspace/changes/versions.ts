import { createHash, randomUUID } from "node:crypto";
import {
  chmodSync,
  constants,
  createReadStream,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  type Stats,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { copyFile, link } from "node:fs/promises";
import { join } from "node:path";
import { statsAsSpelled, statsInside } from "../files.ts";
import { onDisk, type RawPath } from "../git/git.ts";
import { decryptFile, ENCRYPTED_SUFFIX, encryptFile } from "./encryption.ts";

/** Larger files are streamed, so that they neither fill the memory nor hold up the service. */
export const SMALL_FILE_BYTES = 1024 * 1024;
const LINK = "120000";

/** A mode and the id that git would give the bytes, as in "100644 e69de29…". Undefined where there is no such file. */
export type Version = string | undefined;

export interface Difference {
  path: RawPath;
  from: Version;
  to: Version;
}

export const modeOf = (version: Version): number => Number.parseInt(version ?? "0", 8);
export const idOf = (version: Version): string => version?.slice(7) ?? "";
export const isLink = (version: Version): boolean => version?.startsWith(LINK) === true;
export const withMode = (version: string, mode: number): string => `${mode.toString(8)} ${idOf(version)}`;

/** Git records only a file's type and whether it is executable, so other permissions are not compared. */
export const isSameGitMode = (a: Version, b: Version): boolean => ((modeOf(a) ^ modeOf(b)) & 0o170100) === 0;
export const isSameVersion = (a: Version, b: Version): boolean => idOf(a) === idOf(b) && isSameGitMode(a, b);

const hashFor = (size: number): ReturnType<typeof createHash> => createHash("sha1").update(`blob ${size}\0`);
export const idOfBytes = (bytes: Buffer): string => hashFor(bytes.length).update(bytes).digest("hex");
const modeIn = (stats: Stats): string => (stats.isSymbolicLink() ? LINK : (stats.mode & 0o170777).toString(8));
const isStorable = (stats: Stats | undefined): stats is Stats => Boolean(stats?.isFile() || stats?.isSymbolicLink());

function smallContentOf(file: Buffer, stats: Stats): Buffer | undefined {
  if (stats.isSymbolicLink()) return readlinkSync(file, "buffer");
  return stats.size <= SMALL_FILE_BYTES ? readFileSync(file) : undefined;
}

/** Undefined for a large file. */
export function readSmall(root: string, path: RawPath, stats: Stats): { version: string; bytes: Buffer } | undefined {
  const bytes = smallContentOf(onDisk(root, path), stats);
  return bytes && { version: `${modeIn(stats)} ${idOfBytes(bytes)}`, bytes };
}

async function idOfLargeFile(file: string | Buffer, size: number): Promise<string> {
  const hash = hashFor(size);
  for await (const chunk of createReadStream(file, { highWaterMark: SMALL_FILE_BYTES })) hash.update(chunk);
  return hash.digest("hex");
}

/** The version of the file that is at a path now. */
export async function versionAt(root: string, path: RawPath): Promise<Version> {
  const stats = statsAsSpelled(root, path);
  if (!isStorable(stats)) return undefined;
  return (
    readSmall(root, path, stats)?.version ?? `${modeIn(stats)} ${await idOfLargeFile(onDisk(root, path), stats.size)}`
  );
}

/** Holds versions of files byte for byte, each as a plain file that is named by its id. */
export class VersionStore {
  readonly folder: string;

  readonly #keyFile: string | undefined;

  /** With `keyFile`, versions can be encrypted. */
  constructor(folder: string, keyFile?: string) {
    this.folder = folder;
    this.#keyFile = keyFile;
  }

  fileOf(version: Version): string {
    const file = join(this.folder, idOf(version));
    if (this.#keyFile) decryptFile(file, this.#keyFile);
    return file;
  }

  encrypt(versions: Version[]): void {
    for (const version of versions)
      if (version && this.#keyFile) encryptFile(join(this.folder, idOf(version)), this.#keyFile);
  }

  /** Stores the file that is at a path now. */
  async add(root: string, path: RawPath): Promise<Version> {
    const stats = statsAsSpelled(root, path);
    if (!isStorable(stats)) return undefined;
    const bytes = smallContentOf(onDisk(root, path), stats);
    if (bytes) return this.addBytes(bytes, modeIn(stats));
    const temp = this.#tempFile();
    await copyFile(onDisk(root, path), temp, constants.COPYFILE_FICLONE);
    const version = `${modeIn(stats)} ${await idOfLargeFile(temp, statSync(temp).size)}`;
    renameSync(temp, this.fileOf(version));
    return version;
  }

  async addFrom(other: VersionStore, version: string): Promise<void> {
    if (existsSync(this.fileOf(version))) return;
    const temp = this.#tempFile();
    await link(other.fileOf(version), temp).catch(() => copyFile(other.fileOf(version), temp));
    renameSync(temp, this.fileOf(version));
  }

  addBytes(bytes: Buffer, mode: string): string {
    const version = `${mode} ${idOfBytes(bytes)}`;
    if (existsSync(this.fileOf(version))) return version;
    const temp = this.#tempFile();
    writeFileSync(temp, bytes, { mode: 0o600 });
    renameSync(temp, this.fileOf(version));
    return version;
  }

  /** Writes a version to `target`, which must not exist yet. */
  async write(version: string, target: Buffer): Promise<void> {
    if (isLink(version)) return symlinkSync(readFileSync(this.fileOf(version)), target);
    if (statSync(this.fileOf(version)).size > SMALL_FILE_BYTES)
      await copyFile(this.fileOf(version), target, constants.COPYFILE_FICLONE | constants.COPYFILE_EXCL);
    else writeFileSync(target, readFileSync(this.fileOf(version)), { flag: "wx", mode: 0o600 });
    chmodSync(target, modeOf(version) & 0o777);
  }

  keepOnly(versions: Version[]): void {
    const wanted = new Set(versions.map(idOf));
    for (const name of existsSync(this.folder) ? readdirSync(this.folder) : [])
      if (!wanted.has(name.replace(ENCRYPTED_SUFFIX, ""))) rmSync(join(this.folder, name));
  }

  /** Removes those of `versions` that are large and no longer `wanted`, which a long run would pile up. */
  dropLarge(versions: Version[], wanted: Version[]): void {
    for (const id of new Set(versions.map(idOf)).difference(new Set(["", ...wanted.map(idOf)])))
      if ((statsInside(this.folder, id)?.size ?? 0) > SMALL_FILE_BYTES) rmSync(join(this.folder, id));
  }

  /** Versions are written under a temporary name and then renamed, so a crash leaves no partial version. */
  #tempFile(): string {
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    return join(this.folder, `${randomUUID()}.tmp`);
  }
}
