import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";

/*
 * Stored versions of secret files are encrypted, because people share a run's folder and models search it. The key is
 * kept outside that folder.
 */

export const ENCRYPTED_SUFFIX = ".sealed";
const CIPHER = "aes-256-gcm";
const [NONCE_BYTES, TAG_BYTES] = [12, 16];

export function encryptFile(file: string, keyFile: string): void {
  if (!existsSync(file)) return;
  if (!existsSync(keyFile)) writeAtomically(keyFile, randomBytes(32));
  if (!existsSync(file + ENCRYPTED_SUFFIX)) {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, readFileSync(keyFile), nonce);
    writeAtomically(
      file + ENCRYPTED_SUFFIX,
      Buffer.concat([nonce, cipher.update(readFileSync(file)), cipher.final(), cipher.getAuthTag()]),
    );
  }
  rmSync(file);
}

/** The decrypted file stays on disk until `encryptFile` is called again. */
export function decryptFile(file: string, keyFile: string): void {
  if (!existsSync(file + ENCRYPTED_SUFFIX) || existsSync(file)) return;
  const bytes = readFileSync(file + ENCRYPTED_SUFFIX);
  const cipher = createDecipheriv(CIPHER, readFileSync(keyFile), bytes.subarray(0, NONCE_BYTES));
  cipher.setAuthTag(bytes.subarray(-TAG_BYTES));
  writeAtomically(file, Buffer.concat([cipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), cipher.final()]));
}

function writeAtomically(file: string, bytes: Buffer): void {
  writeFileSync(`${file}.tmp`, bytes, { mode: 0o600 });
  renameSync(`${file}.tmp`, file);
}
