const CUT = " […]";

export const bytesOf = (text: string): number => Buffer.byteLength(text);
export const jsonBytesOf = (value: unknown): number => bytesOf(JSON.stringify(value));

export function clipBytes(text: string, bytes: number): string {
  if (bytesOf(text) <= bytes) return text;
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(Math.max(0, Math.floor(bytes) - bytesOf(CUT))));
  return text.slice(0, read) + CUT;
}

/** The draft for the largest size up to `most` that fits, or else the draft for 0. */
export function largest<T>(most: number, draft: (size: number) => T, fits: (draft: T) => boolean): T {
  let [low, high] = [0, Math.floor(most)];
  for (let size = high; low < high; size = Math.ceil((low + high) / 2)) {
    if (fits(draft(size))) low = size;
    else high = size - 1;
  }
  return draft(low);
}

/** Up to `length` characters from `offset`, and the offset of the rest if there is one. No character is split. */
export function pageOf(whole: string, offset: number, length: number): { text: string; next?: number } {
  const text = whole.slice(offset, offset + length).replace(/[\ud800-\udbff]$/, "");
  return { text, next: offset + length < whole.length ? offset + text.length : undefined };
}
