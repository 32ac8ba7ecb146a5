import { StringDecoder } from "node:string_decoder";
import { isMaskable, type Secret } from "./secrets.ts";

const MASK = /\[secret:[\w.-]+\]/g;
/** Shorter lines of a key, such as its "-----BEGIN" line, are no secret. */
const SECRET_LINE = /^[\w+/=-]{24,}$/;

/** Replaces known secret values with masks such as `[secret:API_KEY]`, and knows which value each mask stands for. */
export class Masker {
  readonly #masks = new Map<string, string>();
  readonly #values = new Map<string, string>();
  #pattern: RegExp | undefined;
  #longest = 0;

  learn(secrets: Secret[]): void {
    for (const [name, value] of secrets) {
      if (this.#masks.has(value) || !isMaskable(value)) continue;
      const lines = value.includes("\n") ? value.split(/\r?\n/).filter((line) => SECRET_LINE.test(line)) : [];
      const encoded = [JSON.stringify(value).slice(1, -1), encodeURIComponent(value.toWellFormed())];
      for (const spelling of [value, ...encoded, ...lines]) this.#add(name.replace(/[^\w.-]/g, "_"), spelling);
    }
  }

  mask(text: string): string {
    const pattern = this.#matcher();
    return pattern ? text.replace(pattern, (value) => this.#masks.get(value) ?? value) : text;
  }

  /** Every string in a value, at any depth. */
  maskAll<T>(value: T): T {
    if (typeof value === "string") return this.mask(value) as T;
    if (typeof value !== "object" || value === null || this.#masks.size === 0) return value;
    if (Array.isArray(value)) return value.map((item) => this.maskAll(item)) as T;
    return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, this.maskAll(inner)])) as T;
  }

  /** The masks in a text, each with the value that it stands for. */
  masksIn(text: string): [mask: string, value: string][] {
    return [...new Set(text.match(MASK))].flatMap((mask) =>
      this.#values.has(mask) ? [[mask, this.#values.get(mask) ?? ""]] : [],
    );
  }

  /** Masks output that comes in pieces, also where a secret is split between two. */
  stream(emit: (text: string) => void): { write(data: Buffer): void; end(): void } {
    const decoder = new StringDecoder();
    let held = "";
    return {
      write: (data) => {
        held += decoder.write(data);
        let cut = Math.max(0, held.length - this.#longest);
        for (const { index, 0: value } of held.matchAll(this.#matcher() ?? /(?!)/g)) {
          if (index < cut) cut = Math.max(cut, index + value.length);
        }
        // Half of a surrogate pair would not survive being turned back into bytes.
        if (/[\ud800-\udbff]/.test(held[cut - 1] ?? "")) cut--;
        if (cut > 0) emit(this.mask(held.slice(0, cut)));
        held = held.slice(cut);
      },
      end: () => emit(this.mask(held + decoder.end())),
    };
  }

  #add(name: string, value: string): void {
    if (this.#masks.has(value)) return;
    let mask = `[secret:${name}]`;
    for (let number = 2; this.#values.has(mask); number++) mask = `[secret:${name}.${number}]`;
    this.#masks.set(value, mask);
    this.#values.set(mask, value);
    this.#longest = Math.max(this.#longest, value.length);
    this.#pattern = undefined;
  }

  /** The longest first, so that a secret that holds another is masked whole. */
  #matcher(): RegExp | undefined {
    if (this.#masks.size === 0) return undefined;
    const escaped = (): string[] =>
      [...this.#masks.keys()]
        .sort((a, b) => b.length - a.length)
        .map((value) => value.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
    this.#pattern ??= new RegExp(escaped().join("|"), "g");
    return this.#pattern;
  }
}
