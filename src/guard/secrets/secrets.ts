import { existsSync, readdirSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { parseEnv } from "node:util";
import { ancestors } from "../../core/paths.ts";
import type { RunPaths } from "../../core/protocol/workspace.ts";
import { looksSecret, pick, type Variables } from "../../core/variables.ts";
import { steadyNow } from "../../system/clock.ts";
import { cachedReader, readPiJson, tryOr } from "../../system/files.ts";
import { homeOf, projectOf } from "../../system/locations.ts";
import { OPEN_IN_HOME } from "../policy/known-paths.ts";
import { isEnvFile, secretFilesUnder } from "./secret-files.ts";
import { settingsIn } from "./secret-settings.ts";
import { isRandom, isSecretName, shapesIn } from "./secret-shapes.ts";

export type Secret = [name: string, value: string];

const CLOUD =
  /^(AWS|AZURE|ARM|GOOGLE|GCLOUD|GCP|CLOUDSDK|CLOUDFLARE|CF|DIGITALOCEAN|OCI|ALIBABA_CLOUD|VAULT|OP)_|^KUBECONFIG$/;
/** A well-formed password, one whose punctuation was not escaped, and a token in the place of the user. */
const URL_PASSWORDS = [
  /:\/\/[^/\s:@]*:([^/\s@]+)@/g,
  /:\/\/[^/\s:@]*:(?!\d+\/)(\S{1,200})@/g,
  /:\/\/([\w-]{20,})(?::x-oauth-basic)?@/g,
];
/** A reference to a secret that is kept elsewhere: a variable, a command, a template or a file. */
const REFERENCE = /^(\$\{[^:]*$|\$\(|<%|\{\{|[.~]+\/)|^[\w./-]+\.(json|pem|key|p12)$/;
/** Names the config files in a tool's folder. Any of them can hold a registry's token. */
const TOOL_CONFIG =
  /^\.?(config|settings|credentials|auth|profiles|nuget|init|env)(\.\w+)?$|^\.?(npm|conda|mamba)?rc$|\.(conf|properties)$/i;
const CONFIGS_FRESH_MS = 5000;

let homeConfigs = { home: "", at: 0, paths: [] as string[] };

/** The environment for a worker's shell. Variables named in `passed` are kept even if they look secret. */
export function withoutSecrets(env: Variables, passed: string[], secrets: Secret[]): Variables {
  const values = new Set(secrets.map(([, value]) => value).filter(isMaskable));
  return pick(
    env,
    (name, value) => passed.includes(name) || !(looksSecret(name, value) || CLOUD.test(name) || values.has(value)),
  );
}

/** Values such as `true`, `8080` or `postgres` also occur in ordinary text, so masking them would garble it. */
export function isMaskable(value: string): boolean {
  if (value.length < 6 || /^([a-z]{1,11}|\d{1,9}|(.)\2*)$/i.test(value) || /^\$\{?\w+\}?$/.test(value)) return false;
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
export function secretsInJson(value: unknown, name: string, isInside = false): Secret[] {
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

/** Finds a secret file's values that have a secret name or shape. In an env file, any random value counts too. */
export function secretsInText(text: string, path: string): Secret[] {
  const file = basename(path);
  const isAllSecrets = isEnvFile(file) || /secret/i.test(file);
  const parsed = isEnvFile(file) ? Object.entries(parseEnv(text) as Variables) : [];
  const named = [...settingsIn(text, path), ...parsed].flatMap(([name, value]): Secret[] => {
    const inside = [...value.matchAll(/(?:^|[; ])(?:password|pwd)=([^;\s]+)/gi)].map(
      ([, one = ""]): Secret => [name, one],
    );
    const isRandomValue =
      isAllSecrets && /^(?!\/[a-z]+\/)(?=.*\d)(?=.*[a-zA-Z\d]{12})[\w+/=-]{20,}$/.test(value) && isRandom(value);
    const isSecretAddress = isAllSecrets && looksSecret(name, "") && /:\/\/.*[/=](?=[a-z]*\d)[a-z\d]{20}/i.test(value);
    // Skip plain text, such as a Kubernetes `key` reference or a translation of the word "password".
    const isText = !isEnvFile(file) && (name === "key" ? /^[a-z._/-]+$/ : /^[A-Z][a-z]*( [a-z]+)+[.!?]?$/).test(value);
    const isSecret =
      (isSecretName(name) || isRandomValue || isSecretAddress || looksSecret("", value)) &&
      !REFERENCE.test(value) &&
      !isText;
    return isSecret && inside.length === 0 ? secretsIn({ [name]: value }, [name]) : inside;
  });
  // Rails' master.key and the like hold nothing but the key.
  const bare = /\.(key|ppk)$/.test(file) && !text.includes("-----") ? text.match(/^[\w+/=-]{16,}$/gm) : [];
  return [
    ...named,
    ...(bare ?? []).map((line): Secret => ["KEY", line]),
    ...shapesIn(text).map(({ name, start, end }): Secret => [name, text.slice(start, end)]),
  ];
}

const readSecretFile = cachedReader(secretsInText);

function secretsInToolConfig(text: string, path: string): Secret[] {
  const tokens = text.matchAll(
    /(?:_authToken|_auth|_password)\s*=\s*"?([^\s"]+)|extraheader\s*=.*\s(\S+?)"?$|^BUNDLE_\w+: "?[^\s":/]+:([^\s"/]+)/gim,
  );
  return [
    ...[...tokens].map(([, npm, git, bundler]): Secret => ["TOKEN", npm ?? git ?? bundler ?? ""]),
    ...passwordsIn(text, "TOKEN"),
    ...secretsInText(text, path),
  ];
}

const readToolConfig = cachedReader(secretsInToolConfig);

/** Each tool has its own syntax for tokens, so any random word counts, unless it is part of a file's path. */
const readHomeConfig = cachedReader((text, path): Secret[] => {
  const words = text.replace(/(?<=^|[\s="'>])~?\/\w\S*/gm, "").match(/[\w-]{20,}/g) ?? [];
  const random = words.filter((word) => /\d/.test(word) && isRandom(word));
  return [...secretsInToolConfig(text, path), ...random.map((word): Secret => ["TOKEN", word])];
});

/** The config files among what is open to a worker in the home folder. */
function configsIn(home: string): string[] {
  if (homeConfigs.home === home && steadyNow() - homeConfigs.at < CONFIGS_FRESH_MS) return homeConfigs.paths;
  const open = [...OPEN_IN_HOME, ".nuget/NuGet", ".sbt/1.0"].map((name) => join(home, name));
  const paths = open
    .filter(existsSync)
    .flatMap((path) =>
      tryOr([path], () => readdirSync(path).flatMap((name) => (TOOL_CONFIG.test(name) ? join(path, name) : []))),
    );
  homeConfigs = { home, at: steadyNow(), paths };
  return paths;
}

const readLogins = cachedReader((_text, path) => secretsInJson(readPiJson(path), "LOGIN"));

const readGitPointer = cachedReader((text, path) => resolve(dirname(path), text.replace("gitdir:", "").trim()));

/** In a linked worktree or a submodule, `.git` is a file that says where the repository is. */
function gitConfigsOf(project: string): string[] {
  const dotGit = join(project, ".git");
  if (existsSync(join(dotGit, "config"))) return [join(dotGit, "config")];
  const gitDirs = tryOr([], () => [readGitPointer(dotGit) ?? []].flat());
  return gitDirs.flatMap((gitDir) => [join(gitDir, "config"), join(gitDir, "../../config")]);
}

export function secretsInFile(path: string): Secret[] {
  return tryOr([], () => readSecretFile(path) ?? []);
}

/** The secrets on disk that a worker could come across. */
export function secretsOnDisk(
  { agentDir, cwd, root, worktree }: Pick<RunPaths, "agentDir" | "cwd"> & Partial<RunPaths>,
  env: Variables,
): Secret[] {
  const project = projectOf(cwd);
  const inWorktree = worktree && root ? [join(worktree, relative(root, cwd))] : [];
  const near = [...inWorktree, ...ancestors(cwd).filter((folder) => folder.length >= project.length)];
  const files = new Set([
    ...near.flatMap((folder) => [join(folder, ".env"), join(folder, ".env.local")]),
    ...secretFilesUnder(project),
  ]);
  const configs = [
    join(homeOf(env), ".gitconfig"),
    ...[".npmrc", ".yarnrc.yml", "gradle.properties", ".bundle/config"].map((name) => join(project, name)),
    ...gitConfigsOf(project),
  ];
  return [
    ...["auth.json", "models.json", "mcp.json"].flatMap((name) =>
      tryOr([], () => readLogins(join(agentDir, name)) ?? []),
    ),
    ...configsIn(homeOf(env)).flatMap((path) => tryOr([], () => readHomeConfig(path) ?? [])),
    ...configs.flatMap((path) => tryOr([], () => readToolConfig(path) ?? [])),
    ...[...files].flatMap(secretsInFile),
  ];
}
