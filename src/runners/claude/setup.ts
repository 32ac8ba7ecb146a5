import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import { looksSecret, pick, type Variables } from "../../core/variables.ts";
import { readPiJson, readSmallFile, tryOr } from "../../system/files.ts";
import { homeOf } from "../../system/locations.ts";
import { isProxyLogin, type Setup } from "../program.ts";

/** The settings that choose the model and the account. The rest starts other programs or holds other logins. */
const KEPT =
  /^(model|modelOverrides|effortLevel|alwaysThinkingEnabled|apiKeyHelper|aws[A-Z]\w+|forceLogin\w+|attribution|includeCoAuthoredBy)$/;
const KEYS = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"];
/** For each switch that chooses a cloud, the variables of that cloud's login. */
const CLOUDS: Record<string, RegExp> = {
  CLAUDE_CODE_USE_BEDROCK: /^AWS_/,
  CLAUDE_CODE_USE_VERTEX: /^(GOOGLE|GCLOUD|CLOUD_ML)_/,
  CLAUDE_CODE_USE_FOUNDRY: /^AZURE_/,
};
const SWITCHES = {
  // Without this it refuses to skip its own prompts as root.
  IS_SANDBOX: "1",
  DISABLE_AUTOUPDATER: "1",
  CLAUDE_CODE_DISABLE_AUTO_MEMORY: "1",
  // It would answer before such a command has ended, and Deputy ends the program at its answer.
  CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: "1",
};

interface Settings {
  model?: string;
  apiKeyHelper?: string;
  env?: Record<string, unknown>;
  permissions?: { deny?: string[] };
}

interface Credentials {
  claudeAiOauth?: { accessToken?: string; refreshToken?: string; expiresAt?: number };
}

export function readClaudeSetup(callersEnv: Variables): Setup {
  const home = callersEnv.CLAUDE_CONFIG_DIR || join(homeOf(callersEnv), ".claude");
  const settings = readSettings(join(home, "settings.json"));
  const set = Object.fromEntries(Object.entries(settings.env ?? {}).map(([name, value]) => [name, String(value)]));
  const env = { ...callersEnv, ...pick(set, (name) => /^[A-Za-z_]\w*$/.test(name)) };
  const cloud = Object.keys(CLOUDS).find((name) => /^(1|true|yes|on)$/i.test(env[name] ?? ""));
  const isOwn = (name: string): boolean =>
    KEYS.includes(name) ||
    /^(ANTHROPIC|CLAUDE_CODE_(MAX|CLIENT)|MAX_THINKING)_/.test(name) ||
    Boolean(cloud && CLOUDS[cloud]?.test(name));
  const variables = pick(
    env,
    (name, value) => isOwn(name) || isProxyLogin(name, value) || (name in set && !looksSecret(name, value)),
  );

  // This file grows with every project, and can pass the limit for settings.
  const statePath = join(callersEnv.CLAUDE_CONFIG_DIR || homeOf(env), ".claude.json");
  const { primaryApiKey, oauthAccount } = Object(tryOr({}, () => JSON.parse(readFileSync(statePath, "utf8"))));
  const path = join(home, ".credentials.json");
  const { claudeAiOauth }: Credentials = readPiJson(path) ?? {};
  const other = cloud ?? KEYS.find((name) => env[name]) ?? (settings.apiKeyHelper && "apiKeyHelper");
  const loginKind = other || (claudeAiOauth?.accessToken && "a Claude account") || (primaryApiKey && "an API key");
  if (!loginKind) {
    const cure =
      process.platform === "darwin"
        ? 'The sandbox closes the keychain, so run "claude setup-token" and put its token in CLAUDE_CODE_OAUTH_TOKEN.'
        : 'Run "claude auth login".';
    throw new DeputyError(`Claude Code is logged out: ${path} holds no login. ${cure}`);
  }
  const kept = Object.fromEntries(Object.entries(settings).filter(([name]) => KEPT.test(name)));
  const usesAccount = !other && claudeAiOauth;
  return {
    loginKind,
    model: env.ANTHROPIC_MODEL || settings.model,
    variables: { ...variables, ...SWITCHES },
    files: {
      "settings.json": JSON.stringify({ ...kept, permissions: { deny: settings.permissions?.deny } }),
      ".claude.json": JSON.stringify(other ? {} : { primaryApiKey, oauthAccount }),
      ...(usesAccount && { ".credentials.json": JSON.stringify({ claudeAiOauth }) }),
    },
    login: usesAccount ? { path, expiresAt: claudeAiOauth.expiresAt ?? 0, tokensIn } : undefined,
  };
}

const tokensIn = ({ claudeAiOauth }: Credentials): Credentials | undefined =>
  claudeAiOauth?.accessToken && claudeAiOauth.refreshToken ? { claudeAiOauth } : undefined;

/** Claude Code would go on without a broken file, and so without its choice of account and its rules. */
function readSettings(path: string): Settings {
  const text = readSmallFile(path)?.trim() || "{}";
  const settings = tryOr(undefined, () => Object(JSON.parse(text)));
  if (settings) return settings;
  throw new DeputyError(`${path} is not valid JSON.`);
}
