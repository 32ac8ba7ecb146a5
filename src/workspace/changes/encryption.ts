import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";

/*
 * People share a run's folder to show what went wrong, and models search it. So the versions of a secret file rest there
 * encrypted, with a key that is kept outside it.
 */

export const SEALED = ".sealed";
const CIPHER = "aes-256-gcm";
const [NONCE_BYTES, TAG_BYTES] = [12, 16];

export function seal(file: string, keyFile: string): void {
  if (!existsSync(file)) return;
  if (!existsSync(keyFile)) writeWhole(keyFile, randomBytes(32));
  if (!existsSync(file + SEALED)) {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, readFileSync(keyFile), nonce);
    writeWhole(
      file + SEALED,
      Buffer.concat([nonce, cipher.update(readFileSync(file)), cipher.final(), cipher.getAuthTag()]),
    );
  }
  rmSync(file);
}

/** The plain file lasts until it is sealed again. */
export function unseal(file: string, keyFile: string): void {
  if (!existsSync(file + SEALED) || existsSync(file)) return;
  const bytes = readFileSync(file + SEALED);
  const cipher = createDecipheriv(CIPHER, readFileSync(keyFile), bytes.subarray(0, NONCE_BYTES));
  cipher.setAuthTag(bytes.subarray(-TAG_BYTES));
  writeWhole(file, Buffer.concat([cipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), cipher.final()]));
}

function writeWhole(file: string, bytes: Buffer): void {
  writeFileSync(`${file}.tmp`, bytes, { mode: 0o600 });
  renameSync(`${file}.tmp`, file);
}
