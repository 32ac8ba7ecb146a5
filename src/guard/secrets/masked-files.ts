import { isUtf8 } from "node:buffer";
import { hash } from "node:crypto";
import { appendFileSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { MASKS_FILE, type Mount, type SecretFile, type ShellView } from "../../core/protocol/workspace.ts";
import { tryOr } from "../../system/files.ts";
import type { Policy } from "../policy/policy.ts";
import type { Masker } from "./masker.ts";

const LARGEST_BYTES = 16 * 2 ** 20;

interface MaskedCopy extends SecretFile {
  copy: string;
  encoding: "utf8" | "latin1";
  /** The texts of the real file and of the copy when they were last in sync. */
  realText: string;
  copyText: string;
  isReal: boolean;
}

/** Shows the shell a masked copy of each untracked secret file, and writes changes to the copy back to the file. */
export class MaskedFiles {
  /** Set while a verification command runs. The copies then hold real values, and the sandbox need not restart. */
  showsReal = false;
  readonly #policy: Policy;
  readonly #masker: () => Masker;
  readonly #shown = new Map<string, MaskedCopy>();

  constructor(policy: Policy, masker: () => Masker) {
    this.#policy = policy;
    this.#masker = masker;
  }

  /** Brings the copies up to date, and adds them to a view. */
  addTo({ secretFiles = [], ...view }: ShellView): ShellView {
    this.writeBack();
    const policy = this.#policy;
    const shown = secretFiles
      .filter(({ path }) => policy.grantFor(path) !== "hidden" && !policy.isOpenedByUser(path))
      .flatMap((file) => this.#show(file) ?? []);
    // Seatbelt cannot put one file in another's place.
    const mounts = shown.flatMap(({ path, file, copy }): Mount[] => {
      if (view.confinement.kind === "bubblewrap") return [{ path, grant: "write", source: copy }];
      return this.showsReal ? [] : [{ path: file, grant: "hidden" }];
    });
    return { ...view, mounts: [...view.mounts, ...mounts], masked: shown.map(({ path }) => path) };
  }

  /** Masks the copies after verification, so that the worker's background jobs no longer see the real values. */
  maskAgain(): void {
    this.showsReal = false;
    for (const shown of this.#shown.values()) this.#show(shown);
  }

  writeBack(): void {
    for (const shown of this.#shown.values()) {
      const { copy, file, encoding, lasts } = shown;
      const text = readFileSync(copy, encoding);
      if (text === shown.copyText) continue;
      shown.copyText = text;
      // If the user has changed the real file meanwhile, keep the user's version.
      if (!lasts || readText(file)?.text !== shown.realText) continue;
      shown.realText = shown.isReal ? text : this.#masker().unmask(text);
      writeFileSync(file, shown.realText, encoding);
    }
  }

  #show(secret: SecretFile): MaskedCopy | undefined {
    const { path, file } = secret;
    const { scratch } = this.#policy.paths;
    const { text, encoding = "utf8", ino, mode } = readText(file) ?? {};
    if (text === undefined) return undefined;
    // Replacing a file drops the mount on it. A new inode gives a new copy, which restarts the sandbox.
    const copy = join(scratch, "secrets", hash("sha256", `${path} ${ino}`).slice(0, 16));
    const known = this.#shown.get(path);
    if (known?.copy === copy && known.realText === text && known.isReal === this.showsReal) return known;

    const masked = this.#masker().maskFile(text, path, this.#policy.settings.pass);
    if (!known && masked === text) return undefined;
    const copyText = this.showsReal ? text : masked;
    mkdirSync(dirname(copy), { recursive: true, mode: 0o700 });
    writeFileSync(copy, copyText, { encoding, mode: (mode ?? 0) | 0o600 });
    const masks = this.#masker().masksIn(masked);
    appendFileSync(join(scratch, MASKS_FILE), masks.map(([mask]) => `${mask}\n`).join(""));
    this.#shown.set(path, { ...secret, copy, encoding, realText: text, copyText, isReal: this.showsReal });
    return this.#shown.get(path);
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
