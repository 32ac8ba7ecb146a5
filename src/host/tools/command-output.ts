import { randomBytes } from "node:crypto";
import { appendFileSync, readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { DEFAULT_MAX_BYTES, DEFAULT_MAX_LINES, formatSize, truncateTail } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../../core/errors.ts";
import { KEPT_BYTES } from "../../guard/secrets/masker.ts";

const MB = 2 ** 20;
const { head: HEAD_BYTES, tail: TAIL_BYTES } = KEPT_BYTES;
const RUN_BYTES = 50 * MB;
/** How much output Pi gives to a script that calls the tool. */
const SCRIPT_BYTES = MB;

/**
 * Collects one command's output, and saves the start and end of a long one with the run. Pi gets only what the model is
 * shown, because it would save the rest in the temp folder and never remove it.
 */
export class CommandOutput {
  /** Extra result fields for scripts. They are set only when the output was truncated for the model. */
  forScripts: { output: string; truncated: boolean; full_output_path?: string } | undefined;
  readonly #folder: string;
  readonly #path: string;
  #tail: Buffer[] = [];
  #bytes = 0;
  /** Of the bytes before the tail, only the first `HEAD_BYTES` are in the file. */
  #bytesBeforeTail = 0;
  #failure: string | undefined;

  constructor(folder: string) {
    this.#folder = folder;
    this.#path = join(folder, `${randomBytes(4).toString("hex")}.log`);
  }

  write(data: Buffer): void {
    this.#tail.push(data);
    this.#bytes += data.length;
    if (this.#bytes - this.#bytesBeforeTail > 2 * TAIL_BYTES) this.#trimTail();
  }

  /** Counts bytes that were left out. They come after the first `HEAD_BYTES`. */
  skip(bytes: number): void {
    this.#trimTail(0);
    this.#bytes += bytes;
    this.#bytesBeforeTail += bytes;
  }

  /** Returns the text for the model. */
  end(): string {
    const tail = this.#trimTail();
    const text = tail.subarray(-SCRIPT_BYTES).toString();
    if (!truncateTail(text).truncated) return text;

    const omitted = this.#bytesBeforeTail - HEAD_BYTES;
    if (omitted > 0) this.#save(Buffer.from(`\n[${omitted} bytes are left out here.]\n`));
    this.#save(tail);
    const what = omitted > 0 ? `Its first ${formatSize(HEAD_BYTES)} and last ${formatSize(TAIL_BYTES)}` : "Full output";
    const place = this.#failure ? `The rest could not be saved: ${this.#failure}` : `${what}: ${this.#path}`;
    const note = `\n\n[Showing the end of ${formatSize(this.#bytes)}. ${place}]`;
    const path = this.#failure ? undefined : this.#path;
    this.forScripts = { output: text, truncated: this.#bytes > SCRIPT_BYTES, full_output_path: path };
    const room = { maxLines: DEFAULT_MAX_LINES - 3, maxBytes: DEFAULT_MAX_BYTES - Buffer.byteLength(note) };
    return truncateTail(text, room).content + note;
  }

  #trimTail(kept = TAIL_BYTES): Buffer {
    const all = Buffer.concat(this.#tail);
    const excess = Math.max(0, all.length - kept);
    const head = Math.min(excess, HEAD_BYTES - this.#bytesBeforeTail);
    if (head > 0) this.#save(all.subarray(0, head));
    this.#bytesBeforeTail += excess;
    this.#tail = [all.subarray(excess)];
    return all.subarray(excess);
  }

  #save(data: Buffer): void {
    if (this.#failure) return;
    try {
      appendFileSync(this.#path, data, { mode: 0o600 });
      removeOldest(this.#folder);
    } catch (error) {
      this.#failure = messageOf(error);
      // Remove the partial file, which could be mistaken for the full output.
      rmSync(this.#path, { force: true });
    }
  }
}

function removeOldest(folder: string): void {
  const files = readdirSync(folder).map((name) => ({ path: join(folder, name), ...statSync(join(folder, name)) }));
  let total = 0;
  for (const { path, size } of files.sort((a, b) => b.mtimeMs - a.mtimeMs)) {
    total += size;
    if (total > RUN_BYTES) rmSync(path);
  }
}
