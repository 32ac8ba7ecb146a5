import { readdirSync } from "node:fs";
import { join } from "node:path";
import { tryOr } from "../../system/files.ts";

const ENV_FILE = /^(\.env(\..+)?|.+\.env|\.envrc|\.dev\.vars)$/;
const SECRET_FILES = [
  /^\.?(.+[._-])?secrets?([._-].+)?\.(ya?ml|json|toml|ini|properties)$|^\.secrets$/i,
  /\.(tfvars(\.json)?|tfstate(\.backup)?|pem|key|p8|ppk)$|^id_(rsa|dsa|ecdsa|ed25519)([_-][\w-]+)?$/,
  /(credentials|service[_-]?account|adminsdk).*\.json$|^local\.settings\.json$/i,
  /^([._]netrc|\.pypirc|\.git-credentials|credentials\.(ya?ml|toml|ini))$/,
];
const SAMPLE_FILE = /example|sample|template|\.(dist|tmpl|tpl)$|\.schema\.json$/i;
const SKIPPED_FOLDER =
  /^(\.(git|hg|venv|tox|\w*cache|next|nuxt|yarn|terraform|gradle|local|npm)|node_modules|vendor|target|dist|build|venv|__pycache__|Library)$/;
const SEARCH_DEPTH = 4;
const MAX_FOLDERS_SEARCHED = 1500;
const SEARCH_FRESH_MS = 5000;

const searches = new Map<string, { at: number; files: string[] }>();

/** Absolute paths. The search is bounded, and its result is used again for a few seconds. */
export function secretFilesUnder(root: string): string[] {
  const known = searches.get(root);
  if (known && Date.now() - known.at < SEARCH_FRESH_MS) return known.files;
  const files: string[] = [];
  const folders = [{ path: root, depth: 0 }];
  for (const { path, depth } of folders) {
    for (const entry of tryOr([], () => readdirSync(path, { withFileTypes: true }))) {
      if (!entry.isDirectory()) {
        if (isSecretFile(entry.name)) files.push(join(path, entry.name));
      } else if (depth < SEARCH_DEPTH && folders.length < MAX_FOLDERS_SEARCHED && !SKIPPED_FOLDER.test(entry.name)) {
        folders.push({ path: join(path, entry.name), depth: depth + 1 });
      }
    }
  }
  if (searches.size > 100) searches.clear();
  searches.set(root, { at: Date.now(), files });
  return files;
}

export function isEnvFile(name: string): boolean {
  return ENV_FILE.test(name) && !SAMPLE_FILE.test(name);
}

/** Judges by the file's name. `.npmrc` is left out because installs need it. */
export function isSecretFile(name: string): boolean {
  return [ENV_FILE, ...SECRET_FILES].some((pattern) => pattern.test(name)) && !SAMPLE_FILE.test(name);
}
