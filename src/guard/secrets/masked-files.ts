import { isUtf8 } from "node:buffer";
import { hash } from "node:crypto";
import {
  appendFileSync,
  closeSync,
  cpSync,
  existsSync,
  lstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import {
  MASKS_FILE,
  type Mount,
  type RunPaths,
  type SecretFile,
  type ShellView,
} from "../../core/protocol/workspace.ts";
import { tryOr } from "../../system/files.ts";
import type { Policy } from "../policy/policy.ts";
import { realPathOf } from "../policy/real-path.ts";
import type { Masker } from "./masker.ts";

const LARGEST_BYTES = 16 * 2 ** 20;

interface MaskedCopy extends SecretFile {
  copy: string;
  ino: number;
  /** Open on the real file, to find it again when its folder is renamed. */
  descriptor: number;
  /** Set from such a rename until the service lists the new path. */
  isMoved?: boolean;
  encoding: "utf8" | "latin1";
  /** The texts of the real file and of the copy when they were last in sync. */
  realText: string;
  copyText: string;
  isReal: boolean;
}

/** Beside each masked copy is its text at the last sync, so that a change to the copy survives a crash. */
const syncedFileOf = (copy: string): string => `${copy}.synced`;

/** Whether a path in a private copy is the link that stands for a secret file. */
export function isSecretLink(path: string): boolean {
  const isLink = (): boolean => lstatSync(path).isSymbolicLink() && realPathOf(dirname(path)) === dirname(path);
  return tryOr(false, () => isLink() && /\/secrets\/[\da-f]{16}$/.test(readlinkSync(path)));
}

/** Whether a crash has left changes in a masked copy that were never written back. */
export function hasUnsavedCopies({ scratch }: RunPaths): boolean {
  const folder = join(scratch, "secrets");
  return existsSync(folder) && readdirSync(folder).some((name) => unsavedBaseOf(join(folder, name)) !== undefined);
}

function unsavedBaseOf(copy: string): string | undefined {
  const synced = readText(syncedFileOf(copy))?.text;
  return synced === readText(copy)?.text ? undefined : synced;
}

/** Shows the shell a masked copy of each untracked secret file, and writes changes to the copy back to the file. */
export class MaskedFiles {
  /** Set while a verification command runs. The copies then hold real values, and the sandbox need not restart. */
  showsReal = false;
  readonly #policy: Policy;
  readonly #masker: () => Masker;
  readonly #warn: (text: string) => void;
  #shown: MaskedCopy[] = [];
  readonly #links = new Set<string>();

  constructor(policy: Policy, masker: () => Masker, warn: (text: string) => void) {
    this.#policy = policy;
    this.#masker = masker;
    this.#warn = warn;
  }

  /** Brings the copies up to date, and adds them to a view. */
  addTo({ secretFiles = [], ...view }: ShellView): ShellView {
    this.writeBack();
    const policy = this.#policy;
    for (const one of this.#shown) one.isMoved &&= !secretFiles.some(({ path }) => path === one.path);
    const files = [...secretFiles, ...this.#shown.filter(({ isMoved }) => isMoved)].filter(
      ({ path }) => policy.grantFor(path) !== "hidden",
    );
    const shown = files.filter(({ path }) => !policy.isOpenedByUser(path)).flatMap((file) => this.#show(file) ?? []);
    const linked = view.confinement.kind === "landlock" && view.relocated;
    const links = linked
      ? files.map((file) => this.#link(linked, file, shown.find(({ path }) => path === file.path)?.copy))
      : [];
    // Only bubblewrap can put one file in another's place.
    const mounts = shown.flatMap(({ path, file, copy }): Mount[] => {
      if (view.confinement.kind === "bubblewrap") return [{ path, grant: "write", source: copy }];
      return this.showsReal ? [] : [{ path: file, grant: "hidden", yields: true }];
    });
    const masked = view.confinement.kind === "landlock" && !linked ? [] : shown;
    return { ...view, mounts: [...view.mounts, ...mounts, ...links], masked: masked.map(({ path }) => path) };
  }

  /** Masks the copies after verification, so that the worker's background jobs no longer see the real values. */
  maskAgain(): void {
    this.showsReal = false;
    for (const shown of this.#shown) this.#show(shown);
  }

  /** The new paths of the secret files whose folders the shell has renamed. */
  movedPaths(): string[] {
    return this.#shown.flatMap(({ path, isMoved }) => (isMoved ? path : []));
  }

  writeBack(): void {
    for (const shown of this.#shown) {
      this.#follow(shown);
      const text = readFileSync(shown.copy, shown.encoding);
      if (text === shown.copyText) continue;
      const realText = this.#masker().unmaskFile(text);
      if (this.#save(shown, shown.realText, realText)) shown.realText = realText;
      shown.copyText = text;
      if (!shown.isReal) writeFileSync(syncedFileOf(shown.copy), text, shown.encoding);
    }
  }

  close(): void {
    this.writeBack();
    for (const { descriptor } of this.#shown.splice(0)) closeSync(descriptor);
    for (const link of this.#links) if (isSecretLink(link)) rmSync(link);
  }

  /** Under Landlock a private copy leaves out secret files. A link to the masked copy, or a plain one, stands there. */
  #link(folder: string, { path, file }: SecretFile, masked: string | undefined): Mount {
    const { root, scratch } = this.#policy.paths;
    const link = join(folder, relative(root, path));
    const target = masked ?? join(scratch, "secrets", hash("sha256", path).slice(0, 16));
    // The worker may have put a file of its own there, or removed the folder.
    tryOr(undefined, () => {
      if (!isWithin(root, path)) return;
      if (!masked) cpSync(file, target, { force: false });
      if (isSecretLink(link) && readlinkSync(link) !== target) rmSync(link);
      this.#links.add(link);
      if (realPathOf(dirname(link)) === dirname(link)) symlinkSync(target, link);
    });
    return { path: target, grant: "write" };
  }

  /** Writes the worker's change to the real file. If the user has changed that too, only an append is merged. */
  #save({ path, file, lasts }: SecretFile, from: string, to: string): boolean {
    const { text, encoding } = readText(file) ?? {};
    const added = to.startsWith(from) ? to.slice(from.length) : undefined;
    const merged = text === from || text === to ? to : added && text?.replace(/[^\n]$/, "$&\n").concat(added);
    if (lasts && merged !== undefined) {
      if (merged !== text) writeFileSync(file, merged, encoding);
      return true;
    }
    const reason = lasts ? "the file was changed meanwhile" : "the file is outside what the run may write";
    if (this.#policy.paths.scope && !this.showsReal)
      this.#warn(`The worker's change to ${path} was dropped, because ${reason}.`);
    return false;
  }

  #follow(shown: MaskedCopy): void {
    const file = tryOr(shown.file, () => readlinkSync(`/proc/self/fd/${shown.descriptor}`));
    const path = resolve(shown.path, relative(shown.file, file));
    if (path !== shown.path && basename(file) === basename(shown.file) && isWithin(this.#policy.paths.root, path))
      Object.assign(shown, { path, file, isMoved: true });
  }

  #show({ path, file, lasts }: SecretFile): MaskedCopy | undefined {
    const { paths, settings } = this.#policy;
    const { text: realText, encoding = "utf8", ino = 0, mode } = readText(file) ?? {};
    if (realText === undefined) return undefined;
    const known = this.#shown.findLast((one) => one.path === path);
    if (known?.ino === ino && known.realText === realText && known.isReal === this.showsReal) return known;
    // Replacing a file drops the mount on it. A new inode gives a new copy, which restarts the sandbox.
    const copy =
      known?.ino === ino ? known.copy : join(paths.scratch, "secrets", hash("sha256", `${path} ${ino}`).slice(0, 16));

    const masker = this.#masker();
    // A copy that the shell has made of a masked file never gets the real values, since a running job could read them.
    if (!known && masker.tagsIn(realText).length > 0) return undefined;
    const masked = masker.maskFile(realText, path, settings.pass);
    const base = known ? undefined : unsavedBaseOf(copy);
    if (base !== undefined) {
      this.#save({ path, file, lasts }, masker.unmaskFile(base), masker.unmaskFile(readFileSync(copy, encoding)));
      rmSync(syncedFileOf(copy));
      return this.#show({ path, file, lasts });
    }
    if (!known && masked === realText) return undefined;

    const isReal = this.showsReal;
    const copyText = isReal ? realText : masked;
    mkdirSync(dirname(copy), { recursive: true, mode: 0o700 });
    rmSync(syncedFileOf(copy), { force: true });
    writeFileSync(copy, copyText, { encoding, mode: (mode ?? 0) | 0o600 });
    if (!isReal) writeFileSync(syncedFileOf(copy), copyText, encoding);
    appendFileSync(
      join(paths.scratch, MASKS_FILE),
      masker
        .tagsIn(masked)
        .map((tag) => `${tag}\n`)
        .join(""),
    );
    const descriptor = openSync(file, "r");
    if (known) closeSync(known.descriptor);
    const shown = { ...known, path, file, lasts, copy, ino, descriptor, encoding, realText, copyText, isReal };
    this.#shown = [...this.#shown.filter((one) => one !== known), shown];
    return shown;
  }
}

function readText(
  file: string,
): { text: string; encoding: MaskedCopy["encoding"]; ino: number; mode: number } | undefined {
  return tryOr(undefined, () => {
    const stats = statSync(file);
    if (!stats.isFile() || stats.size > LARGEST_BYTES) return undefined;
    const bytes = readFileSync(file);
    const encoding = isUtf8(bytes) ? "utf8" : "latin1";
    return { text: bytes.toString(encoding), encoding, ino: stats.ino, mode: stats.mode & 0o777 };
  });
}
