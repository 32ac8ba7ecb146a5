import type { Span } from "./secret-shapes.ts";

/** A spelling is looked up by its last characters. No maskable value is shorter. */
const WINDOW = 6;
const SLOTS = 1 << 16;
/** Bounds the memory and start-up time of a run in a project that has thousands of secrets. */
const MAX_ENCODED_CHARS = 32_768;
/** A long spelling is looked for in pieces, which bounds the work for each character of a text. */
const PIECE = 128;
/** Room for a piece with the white space of `od -c`. */
const MAX_SPAN = 1024;
/** The offset before, and the text after, the bytes in a line of `xxd`, `hexdump -C` or `od`. */
const DUMP_LINE = /^(00[\da-f]{4,6}:?)( +\S.{0,70}?)( {2}\|.{1,16}\||(?<=: .{39}) {2}.{1,16})?$/gm;

const roll = (hash: number, code: number): number => ((hash << 5) ^ code) & 0x3fffffff;
const slotOf = (hash: number): number => Math.imul(hash, 0x9e3779b1) >>> 16;

/** Inside a longer text, the base64 of a value depends on where it starts, and its ends depend on its neighbours. */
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
 * Finds values, plain or encoded, in one pass however many there are. White space inside one is passed over, which
 * finds it in wrapped base64 and in a dump.
 */
export class KnownValues {
  readonly #spellings = new Map<number, Map<string, string>>();
  #filter: Uint8Array | undefined;
  #encodedChars = 0;

  add(name: string, value: string): void {
    const isEncoded = this.#encodedChars + value.length <= MAX_ENCODED_CHARS;
    if (isEncoded) this.#encodedChars += value.length;
    for (const spelling of new Set([value, ...(isEncoded ? encodingsOf(value) : [])])) {
      const dense = spelling.replace(/[\0- ]/g, "");
      // The pieces overlap, so their spans join.
      for (let start = 0; start <= dense.length - WINDOW; start += PIECE - WINDOW)
        this.#addPiece(name, dense.slice(0, start + PIECE).slice(-PIECE));
    }
  }

  spansIn(text: string): Span[] {
    const spans = this.#search(text);
    if (!/00[\da-f]{3,5}:? /.test(text)) return spans;
    const bytes = text.replace(DUMP_LINE, (line, offset, middle) =>
      (" ".repeat(offset.length) + middle).padEnd(line.length),
    );
    // The text at the side of a dump repeats its bytes, so the span takes the rest of its last line.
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
    const alike = this.#spellings.get(hash) ?? new Map<string, string>();
    if (!alike.has(piece)) this.#spellings.set(hash, alike.set(piece, name));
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
      for (const [dense, name] of this.#spellings.get(hash) ?? []) {
        const start = startOf(dense, text, end);
        if (start >= 0) spans.push({ name, start, end });
      }
    }
    return spans;
  }
}

/** Where a spelling starts, if it ends at `end`. Otherwise -1. */
function startOf(dense: string, text: string, end: number): number {
  for (let at = end - 1, left = dense.length; at >= Math.max(0, end - MAX_SPAN); at--) {
    const code = text.charCodeAt(at);
    if (code <= 32) continue;
    if (code !== dense.charCodeAt(--left)) break;
    if (left === 0) return at;
  }
  return -1;
}
