import type { Span } from "./secret-shapes.ts";

/** Each spelling of a secret is indexed by a hash of this many final characters. No maskable value is shorter. */
const WINDOW = 6;
const SLOTS = 1 << 16;
/** Bounds the memory and start-up time of a run in a project that has thousands of secrets. */
const MAX_ENCODED_CHARS = 32_768;
/** A long spelling is looked for in pieces, which bounds the work for each character of a text. */
const PIECE = 128;
/** The longest match: one piece, with the white space that `od -c` adds. */
const MAX_SPAN = 1024;
/** Matches a line of `xxd`, `hexdump -C` or `od` as its offset, its bytes and its text column. */
const DUMP_LINE = /^(00[\da-f]{4,6}:?)( +\S.{0,70}?)( {2}\|.{1,16}\||(?<=: .{39}) {2}.{1,16})?$/gm;

const roll = (hash: number, code: number): number => ((hash << 5) ^ code) & 0x3fffffff;
const slotOf = (hash: number): number => Math.imul(hash, 0x9e3779b1) >>> 16;

/** Base64 has three forms, by the value's offset in a longer text. Their ends are cut, as neighbours change them. */
function encodingsOf(value: string): string[] {
  const bytes = Buffer.from(value);
  const base64 = [0, 1, 2].map((shift) =>
    Buffer.concat([Buffer.alloc(shift), bytes])
      .toString("base64")
      .slice(Math.ceil((shift * 4) / 3), Math.floor(((shift + bytes.length) * 4) / 3)),
  );
  const [hex, json, url] = [bytes.toString("hex"), JSON.stringify(value).slice(1, -1), encodeURIComponent(`${bytes}`)];
  return [
    ...base64.flatMap((one) => [one, one.replaceAll("+", "-").replaceAll("/", "_")]),
    ...[hex, hex.toUpperCase(), json, json.replaceAll("/", "\\/"), [...value].reverse().join("")],
    ...[url, url.replaceAll("%2F", "/"), new URLSearchParams({ "": value }).toString().slice(1)],
  ];
}

/**
 * Finds any number of known values, plain or encoded, in one pass. White space inside a match is skipped, so values are
 * found in wrapped base64 and in hex dumps too.
 */
export class KnownValues {
  readonly #spellings = new Map<number, Map<string, string>>();
  #filter: Uint8Array | undefined;
  #encodedChars = 0;

  add(name: string, value: string): void {
    const isEncoded = this.#encodedChars + value.length <= MAX_ENCODED_CHARS;
    if (isEncoded) this.#encodedChars += value.length;
    for (const spelling of new Set([value, ...(isEncoded ? encodingsOf(value) : [])])) {
      const compact = spelling.replace(/[\0- ]/g, "");
      // The pieces overlap, so their spans join.
      for (let start = 0; start <= compact.length - WINDOW; start += PIECE - WINDOW)
        this.#addPiece(name, compact.slice(0, start + PIECE).slice(-PIECE));
    }
  }

  spansIn(text: string): Span[] {
    const spans = this.#search(text);
    if (!/00[\da-f]{3,5}:? /.test(text)) return spans;
    const bytes = text.replace(DUMP_LINE, (line, offset, middle) =>
      (" ".repeat(offset.length) + middle).padEnd(line.length),
    );
    // A dump's text column repeats its bytes, so extend the span to the end of the line.
    const dumped = this.#search(bytes).map((span) => {
      const rest = text.slice(span.end, span.end + 80).split("\n")[0] ?? "";
      return bytes.startsWith(rest, span.end) ? span : { ...span, end: span.end + rest.length };
    });
    return [...spans, ...dumped];
  }

  #addPiece(name: string, piece: string): void {
    let hash = 0;
    for (let at = piece.length - WINDOW; at < piece.length; at++) hash = roll(hash, piece.charCodeAt(at));
    this.#filter ??= new Uint8Array(SLOTS);
    this.#filter[slotOf(hash)] = 1;
    const sameHash = this.#spellings.get(hash) ?? new Map<string, string>();
    if (!sameHash.has(piece)) this.#spellings.set(hash, sameHash.set(piece, name));
  }

  #search(text: string): Span[] {
    const spans: Span[] = [];
    const filter = this.#filter;
    if (!filter) return spans;
    // Reading from an array is faster than reading from a string that was joined or sliced.
    const codes = new Uint16Array(text.length);
    Buffer.from(codes.buffer).write(text, "utf16le");
    for (let end = 0, hash = 0; end < codes.length; ) {
      const code = codes[end++] ?? 0;
      if (code <= 32) continue;
      hash = roll(hash, code);
      if (filter[slotOf(hash)] === 0) continue;
      for (const [compact, name] of this.#spellings.get(hash) ?? []) {
        const start = startOf(compact, text, end);
        if (start >= 0) spans.push({ name, start, end });
      }
    }
    return spans;
  }
}

/** Where a spelling starts, if it ends at `end`. Otherwise -1. */
function startOf(compact: string, text: string, end: number): number {
  for (let at = end - 1, left = compact.length; at >= Math.max(0, end - MAX_SPAN); at--) {
    const code = text.charCodeAt(at);
    if (code <= 32) continue;
    left--;
    if (code !== compact.charCodeAt(left)) break;
    if (left === 0) return at;
  }
  return -1;
}
