import { isUtf8 } from "node:buffer";
import { hash } from "node:crypto";
import { appendFileSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { MASKS_FILE, type Mount, type SecretFile, type ShellView } from "../../core/protocol/workspace.ts";
import type { Policy } from "../policy/policy.ts";
import type { Masker } from "./masker.ts";

const LARGEST_BYTES = 16 * 2 ** 20;

interface Shown extends SecretFile {
  copy: string;
  encoding: "utf8" | "latin1";
  /** The real file's text and the copy's, when they were last in step. */
  real: string;
  given: string;
  isReal: boolean;
}

/** Shows the shell each untracked secret file as a copy with masks, and takes its changes to a copy back to the file. */
export class MaskedFiles {
  /** For the user's own commands. The copies stay where they are, so the worker's servers can go on. */
  showsReal = false;
  readonly #policy: Policy;
  readonly #masker: () => Masker;
  readonly #shown = new Map<string, Shown>();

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

  /** A job that the worker left running must not go on seeing the real values. */
  maskAgain(): void {
    this.showsReal = false;
    for (const shown of this.#shown.values()) this.#show(shown);
  }

  writeBack(): void {
    for (const shown of this.#shown.values()) {
      const { copy, file, encoding, lasts } = shown;
      const text = readFileSync(copy, encoding);
      if (text === shown.given) continue;
      shown.given = text;
      // What the user has saved meanwhile counts for more.
      if (!lasts || readText(file)?.text !== shown.real) continue;
      shown.real = shown.isReal ? text : this.#masker().unmask(text);
      writeFileSync(file, shown.real, encoding);
    }
  }

  #show(secret: SecretFile): Shown | undefined {
    const { path, file } = secret;
    const { scratch } = this.#policy.paths;
    const { text, encoding = "utf8", ino, mode } = readText(file) ?? {};
    if (text === undefined) return undefined;
    // A file that is replaced loses the mount on it, so it gets another copy and with that another sandbox.
    const copy = join(scratch, "secrets", hash("sha256", `${path} ${ino}`).slice(0, 16));
    const known = this.#shown.get(path);
    if (known?.copy === copy && known.real === text && known.isReal === this.showsReal) return known;

    const masked = this.#masker().maskFile(text, path, this.#policy.settings.pass);
    if (!known && masked === text) return undefined;
    const given = this.showsReal ? text : masked;
    mkdirSync(dirname(copy), { recursive: true, mode: 0o700 });
    writeFileSync(copy, given, { encoding, mode: (mode ?? 0) | 0o600 });
    appendFileSync(
      join(scratch, MASKS_FILE),
      this.#masker()
        .masksIn(masked)
        .map(([mask]) => `${mask}\n`)
        .join(""),
    );
    this.#shown.set(path, { ...secret, copy, encoding, real: text, given, isReal: this.showsReal });
    return this.#shown.get(path);
  }
}

function readText(file: string): { text: string; encoding: Shown["encoding"]; ino: number; mode: number } | undefined {
  try {
    const stats = statSync(file);
    if (!stats.isFile() || stats.size > LARGEST_BYTES) return undefined;
    const bytes = readFileSync(file);
    const encoding = isUtf8(bytes) ? "utf8" : "latin1";
    return { text: bytes.toString(encoding), encoding, ino: stats.ino, mode: stats.mode & 0o777 };
  } catch {
    // What Deputy cannot read, the worker cannot either.
    return undefined;
  }
}
