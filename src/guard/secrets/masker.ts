import { hash, randomUUID } from "node:crypto";
import { basename } from "node:path";
import { StringDecoder } from "node:string_decoder";
import type { Variables } from "../../core/variables.ts";
import { KnownValues } from "./known-values.ts";
import { isSecretFile } from "./secret-files.ts";
import { exemptionTestFor } from "./secret-settings.ts";
import { SHAPE_REACH, type Span, shapesIn } from "./secret-shapes.ts";
import { isMaskable, type Secret, secretsIn, secretsInText, secretsOnDisk } from "./secrets.ts";

const MASK = /\[secret:[\w.-]{1,200}\]/g;
const DIGEST = /\.([\da-f]{8})\]$/;
/** The lines of a multi-line secret that are masked alone too. Short ones, such as "-----BEGIN", are not secret. */
const SECRET_LINE = /^[\w+/=-]{24,}$/;
/** Caps the memory for secrets found in output. A forgotten one is found again in the file that holds it. */
const MAX_FOUND_CHARS = 262_144;

/** Stored with the session, so that a mask means the same value in every attempt of a run. */
interface MaskHistory {
  /** Salts the digests, so that the model cannot test guesses against them. */
  key: string;
  /** The masks without a digest that the worker has been shown, each with the digest of its value. */
  shown: [mask: string, digest: string][];
  record(mask: string, digest: string): void;
}

/**
 * Replaces secrets with masks, and knows which value each mask stands for. The first known value of a name is
 * `[secret:API_KEY]`. Any other has a digest of its value, as in `[secret:API_KEY.5f0c91ab]`.
 */
export class Masker {
  readonly #known = new KnownValues();
  readonly #learned = new Set<string>();
  readonly #history: MaskHistory;
  /** By plain mask, the digest of its value. */
  readonly #digests: Map<string, string>;
  readonly #shown: Set<string>;
  /** Values by digest. `#kept` is permanent, and `#found` holds only the latest values found in output. */
  readonly #kept = new Map<string, string>();
  readonly #found = new Map<string, string>();
  #foundChars = 0;

  constructor(history: MaskHistory = { key: randomUUID(), shown: [], record() {} }) {
    this.#history = history;
    this.#digests = new Map(history.shown);
    this.#shown = new Set(this.#digests.keys());
  }

  learn(secrets: Secret[]): void {
    for (const [name, padded] of secrets) {
      const value = padded.trim();
      if (this.#learned.has(value) || !isMaskable(value)) continue;
      const digest = this.#digestOf(value);
      this.#learned.add(value);
      this.#kept.set(digest, value);
      if (!this.#digests.has(maskNamed(name))) this.#digests.set(maskNamed(name), digest);
      const lines = value.includes("\n") ? value.split(/\s+/).filter((line) => SECRET_LINE.test(line)) : [];
      for (const part of [value, ...lines]) this.#known.add(name, part);
    }
  }

  /** Learns the secrets of a text, if its path is that of a secret file. */
  learnFile(text: string, path: string): void {
    if (isSecretFile(basename(path))) this.learn(secretsInText(text, path));
  }

  knownIn(text: string): Span[] {
    return this.#known.spansIn(text);
  }

  mask(text: string): string {
    return replaceSpans(text, this.#spansIn(text), (name, value) => this.#maskFor(name, value));
  }

  /** Masks every string at any depth. Images and providers' signatures are skipped: a chance match would break them. */
  maskAll<T>(value: T): T {
    if (typeof value === "string") return this.mask(value) as T;
    if (typeof value !== "object" || value === null || ("type" in value && value.type === "image")) return value;
    if (Array.isArray(value)) return value.map((item) => this.maskAll(item)) as T;
    return Object.fromEntries(
      Object.entries(value).map(([key, inner]) => [key, /^\w+Signature$/.test(key) ? inner : this.maskAll(inner)]),
    ) as T;
  }

  /** Masks a secret file for the shell. Credentials for localhost, and the settings named in `passed`, stay visible. */
  maskFile(text: string, path: string, passed: string[]): string {
    this.learn(secretsInText(text, path));
    const isOpen = exemptionTestFor(text, path, passed);
    const spans = this.#spansIn(text).filter(({ start, end }) => !isOpen(text.slice(start, end)));
    // Text that reads like a mask is masked too, so that `unmask` gives it back as it was.
    const lookalikes = [...text.matchAll(MASK)].map(({ 0: mask, index }) => ({
      name: "TEXT",
      start: index,
      end: index + mask.length,
    }));
    return replaceSpans(text, mergeSpans([...spans, ...lookalikes]), (name, value) =>
      this.#maskFor(name, value, this.#kept),
    );
  }

  /** Masks a text that another process will unmask, and returns the value of each mask. */
  maskForLater(text: string): { text: string; values: Record<string, string> } {
    const values: Record<string, string> = {};
    const masked = replaceSpans(text, this.#spansIn(text), (name, value) => {
      const mask = maskNamed(name, this.#digestOf(value));
      values[mask] = value;
      return mask;
    });
    return { text: masked, values };
  }

  /** Puts back every value that is known, or only those that `allows` accepts. */
  unmask(text: string, allows: (value: string) => boolean = () => true): string {
    return text.replace(MASK, (mask) => {
      const value = this.#valueOf(mask);
      return value !== undefined && allows(value) ? value : mask;
    });
  }

  /** The masks in a text, each with its value. A mask from an earlier attempt may have none. */
  masksIn(text: string): [mask: string, value: string | undefined][] {
    return [...new Set(text.match(MASK))]
      .filter((mask) => this.#isMask(mask))
      .map((mask) => [mask, this.#valueOf(mask)]);
  }

  /** Masks output that comes in pieces, also where a secret is split between two. */
  stream(emit: (text: string) => void): { write(data: Buffer): void; end(): void } {
    const decoder = new StringDecoder();
    // The start of `pending` was emitted already. It stays, because a secret is recognized by the text before it.
    let [pending, emitted] = ["", 0];
    const flush = (until: number): void => {
      const spans = this.#spansIn(pending).filter(({ start, end }) => end > emitted && start < until);
      let cut = Math.max(until, spans.at(-1)?.end ?? 0);
      // Half of a surrogate pair would not survive being turned back into bytes.
      if (/[\udc00-\udfff]/.test(pending[cut] ?? "")) cut++;
      emit(replaceSpans(pending.slice(0, cut), spans, (name, value) => this.#maskFor(name, value), emitted));
      [pending, emitted] = [pending.slice(Math.max(0, cut - SHAPE_REACH)), Math.min(cut, SHAPE_REACH)];
    };
    return {
      write: (data) => {
        pending += decoder.write(data);
        if (pending.length > 32 * SHAPE_REACH) flush(pending.length - SHAPE_REACH);
      },
      end: () => {
        pending += decoder.end();
        flush(pending.length);
      },
    };
  }

  /** The spans to mask, sorted and disjoint. Existing masks are skipped. */
  #spansIn(text: string): Span[] {
    const bare = text.replace(MASK, (mask) => (this.#isMask(mask) ? "*".repeat(mask.length) : mask));
    return mergeSpans([...this.#known.spansIn(bare), ...shapesIn(bare)]);
  }

  #maskFor(name: string, value: string, values = this.#found): string {
    const [plain, digest] = [maskNamed(name), this.#digestOf(value)];
    if (this.#digests.get(plain) === digest) {
      if (!this.#shown.has(plain)) this.#history.record(plain, digest);
      this.#shown.add(plain);
      return plain;
    }
    if (values === this.#found && !values.has(digest)) this.#foundChars += value.length;
    // Copy the value: a string slice would keep the whole output in memory.
    if (!values.has(digest)) values.set(digest, structuredClone(value));
    for (const [oldest, { length }] of this.#foundChars > MAX_FOUND_CHARS ? this.#found : []) {
      if (this.#foundChars <= MAX_FOUND_CHARS / 2) break;
      this.#found.delete(oldest);
      this.#foundChars -= length;
    }
    return maskNamed(name, digest);
  }

  #isMask(mask: string): boolean {
    return this.#digests.has(mask) || DIGEST.test(mask);
  }

  #valueOf(mask: string): string | undefined {
    const digest = this.#digests.get(mask) ?? DIGEST.exec(mask)?.[1] ?? "";
    return this.#kept.get(digest) ?? this.#found.get(digest);
  }

  #digestOf(value: string): string {
    return hash("sha256", this.#history.key + value).slice(0, 8);
  }
}

/** A masker that knows the same secrets as a local run in this folder. */
export function maskerFor(agentDir: string, cwd: string, env: Variables): Masker {
  const masker = new Masker();
  masker.learn([...secretsIn(env), ...secretsOnDisk({ agentDir, cwd }, env)]);
  return masker;
}

function maskNamed(name: string, digest?: string): string {
  return `[secret:${name.slice(0, 100).replace(/[^\w.-]/g, "_")}${digest ? `.${digest}` : ""}]`;
}

/** Spans that overlap become one, under the name of the first and longest. */
function mergeSpans(spans: Span[]): Span[] {
  const disjoint: Span[] = [];
  for (const span of spans.sort((a, b) => a.start - b.start || b.end - a.end)) {
    const last = disjoint.at(-1);
    if (last && span.start < last.end) last.end = Math.max(last.end, span.end);
    else disjoint.push(span);
  }
  return disjoint;
}

function replaceSpans(text: string, spans: Span[], maskFor: (name: string, value: string) => string, from = 0): string {
  let result = "";
  for (const { name, start, end } of spans) {
    result += text.slice(from, start) + maskFor(name, text.slice(Math.max(from, start), end));
    from = end;
  }
  return result + text.slice(from);
}
