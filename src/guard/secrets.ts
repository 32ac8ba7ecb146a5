import { existsSync, readdirSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { parseEnv } from "node:util";
import { cachedReader, readPiJson } from "../core/files.ts";
import { ancestors, homeOf, projectOf } from "../core/paths.ts";
import { looksSecret, pick, type Variables } from "../core/variables.ts";
import type { RunPaths } from "../core/workspace.ts";

export type Secret = [name: string, value: string];

const CLOUD =
  /^(AWS|AZURE|ARM|GOOGLE|GCLOUD|GCP|CLOUDSDK|CLOUDFLARE|CF|DIGITALOCEAN|OCI|ALIBABA_CLOUD|VAULT|OP)_|^KUBECONFIG$/;
/** A well-formed password, one whose punctuation was not escaped, and a token in the place of the user. */
const URL_PASSWORDS = [
  /:\/\/[^/\s:@]*:([^/\s@]+)@/g,
  /:\/\/[^/\s:@]*:(?!\d+\/)(\S{1,200})@/g,
  /:\/\/([\w-]{20,})(?::x-oauth-basic)?@/g,
];
const ENV_FILE = /^(\.env(\..+)?|.+\.env|\.envrc|\.dev\.vars)$/;
const SAMPLE_FILE = /example|sample|template|\.dist$/;
const PASSED_OVER =
  /^(\.(git|hg|venv|tox|\w*cache|next|nuxt|yarn|terraform|gradle|local|npm)|node_modules|vendor|target|dist|build|venv|__pycache__|Library)$/;
const ENV_FILE_DEPTH = 4;
const MAX_FOLDERS_SEARCHED = 1500;
const SEARCH_FRESH_MS = 5000;

/** The environment of a worker's shell. `passed` names what it keeps although it looks secret. */
export function withoutSecrets(env: Variables, passed: string[], secrets: Secret[]): Variables {
  const values = new Set(secrets.map(([, value]) => value).filter(isMaskable));
  return pick(
    env,
    (name, value) => passed.includes(name) || !(looksSecret(name, value) || CLOUD.test(name) || values.has(value)),
  );
}

/** A value such as `true`, `8080` or `postgres` also stands in ordinary text, which masking it would garble. */
export function isMaskable(value: string): boolean {
  if (value.length < 6 || /^([a-z]{1,11}|\d{1,9})$/i.test(value) || /^\$\{?\w+\}?$/.test(value)) return false;
  return !(value.startsWith("/") && existsSync(value));
}

export function secretsIn(variables: Variables, alsoNamed: string[] = []): Secret[] {
  return Object.entries(variables).flatMap(([name, value]): Secret[] => {
    const passwords = passwordsIn(value, name);
    if (passwords.length > 0) return passwords;
    const whole = looksSecret(name, value) || alsoNamed.includes(name);
    const header = /^authorization: \w+ (\S+)$/i.exec(value)?.[1];
    if (header) return [[name, header]];
    return whole ? [[name, value.replace(/^(Bearer|Basic) /, "")]] : [];
  });
}

function passwordsIn(text: string, name: string): Secret[] {
  return URL_PASSWORDS.flatMap((pattern) => [...text.matchAll(pattern)]).map(([, password = ""]) => [name, password]);
}

/** The strings under any key that sounds like a credential, at any depth. */
function secretsInJson(value: unknown, name: string, isInside = false): Secret[] {
  if (typeof value === "string")
    return isInside && !value.startsWith("!") ? secretsIn({ [name]: value }, [name]) : passwordsIn(value, name);
  return Object.entries(typeof value === "object" && value !== null ? value : {}).flatMap(([key, inner]) =>
    secretsInJson(
      inner,
      name,
      isInside || (key !== "maxTokensField" && /^(access|refresh)$|key|token|secret|password|authorization/i.test(key)),
    ),
  );
}

const readEnvFile = cachedReader((text): Secret[] => {
  const variables = parseEnv(text) as Variables;
  const looksRandom = (value: string): boolean =>
    /^(?=.*\d)(?=.*[a-z])[\w+/=-]{20,}$/i.test(value) && !value.startsWith("/");
  // To a shell, a # inside a word starts no comment.
  const withHash = [...text.matchAll(/^[ \t]*(?:export[ \t]+)?(\w+)=([^\s"'#]*#\S+)/gm)].map(([, ...pair]) => pair);
  return [
    ...secretsIn(Object.fromEntries(withHash)),
    ...secretsIn(variables, Object.keys(pick(variables, (_name, value) => looksRandom(value)))),
  ];
});

/** Files that workers need to read, and that can hold a token: npm's and git's config. */
const readToolConfig = cachedReader((text): Secret[] => {
  const tokens = [...text.matchAll(/(?:_authToken|_auth|_password)\s*=\s*"?([^\s"]+)|extraheader\s*=.*\s(\S+?)"?$/gim)];
  return [...tokens.map(([, npm, git]): Secret => ["TOKEN", npm ?? git ?? ""]), ...passwordsIn(text, "TOKEN")];
});

const readLogins = cachedReader((_text, path) => secretsInJson(readPiJson(path), "LOGIN"));

const readGitPointer = cachedReader((text, path) => resolve(dirname(path), text.replace("gitdir:", "").trim()));

/** In a linked worktree or a submodule, `.git` is a file that says where the repository is. */
function gitConfigsOf(project: string): string[] {
  const dotGit = join(project, ".git");
  if (existsSync(join(dotGit, "config"))) return [join(dotGit, "config")];
  const gitDirs = orNothing(() => [readGitPointer(dotGit) ?? []].flat());
  return gitDirs.flatMap((gitDir) => [join(gitDir, "config"), join(gitDir, "../../config")]);
}

const searches = new Map<string, { at: number; files: string[] }>();

function envFilesUnder(root: string): string[] {
  const known = searches.get(root);
  if (known && Date.now() - known.at < SEARCH_FRESH_MS) return known.files;
  const files: string[] = [];
  const folders = [{ path: root, depth: 0 }];
  for (const { path, depth } of folders) {
    for (const entry of orNothing(() => readdirSync(path, { withFileTypes: true }))) {
      if (!entry.isDirectory()) {
        if (isEnvFile(entry.name)) files.push(join(path, entry.name));
      } else if (depth < ENV_FILE_DEPTH && folders.length < MAX_FOLDERS_SEARCHED && !PASSED_OVER.test(entry.name)) {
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

export function secretsInEnvFile(path: string): Secret[] {
  return orNothing(() => readEnvFile(path) ?? []);
}

/** The secrets on disk that a worker could come across. */
export function secretsAround(
  { agentDir, cwd, root, worktree }: Pick<RunPaths, "agentDir" | "cwd"> & Partial<RunPaths>,
  env: Variables,
): Secret[] {
  const project = projectOf(cwd);
  const inWorktree = worktree && root ? [join(worktree, relative(root, cwd))] : [];
  const near = [...inWorktree, ...ancestors(cwd).filter((folder) => folder.length >= project.length)];
  const envFiles = new Set([
    ...near.flatMap((folder) => [join(folder, ".env"), join(folder, ".env.local")]),
    ...envFilesUnder(project),
  ]);
  const configs = [
    join(homeOf(env), ".npmrc"),
    join(homeOf(env), ".gitconfig"),
    join(project, ".npmrc"),
    ...gitConfigsOf(project),
  ];
  return [
    ...["auth.json", "models.json", "mcp.json"].flatMap((name) =>
      orNothing(() => readLogins(join(agentDir, name)) ?? []),
    ),
    ...[...envFiles].flatMap(secretsInEnvFile),
    ...configs.flatMap((path) => orNothing(() => readToolConfig(path) ?? [])),
  ];
}

/** What Deputy cannot read, the worker cannot either. */
function orNothing<T>(read: () => T[]): T[] {
  try {
    return read();
  } catch {
    return [];
  }
}
