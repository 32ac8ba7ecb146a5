import { join } from "node:path";
import { parse, stringify } from "smol-toml";
import { DeputyError, messageOf } from "../../core/errors.ts";
import { pick, type Variables } from "../../core/variables.ts";
import { readPiJson, readSmallFile, tryOr } from "../../system/files.ts";
import { homeOf } from "../../system/locations.ts";
import { isProxyLogin, type LoginFile, type Setup } from "../program.ts";

/** The settings that choose the model and the account, and the user's opt-outs. The rest starts other programs or holds other logins. */
const KEPT =
  /^(model(?!_providers|_instructions_file|_catalog_json)\w*|(openai|chatgpt)_base_url|service_tier|forced_\w+|analytics|feedback)$/;
/** Features that start more workers, reach the user's other accounts, or write the environment to a file. */
const SWITCHED_OFF = ["goals", "apps", "plugins", "hooks", "memories", "shell_snapshot"];
const SCRIPT_WAIT_MS = 3_600_000;

interface Provider {
  env_key?: string;
  env_http_headers?: Record<string, string>;
  requires_openai_auth?: boolean;
}

interface Config {
  profile?: string;
  profiles?: Record<string, Config>;
  model?: string;
  model_provider?: string;
  model_providers?: Record<string, Provider>;
  cli_auth_credentials_store?: string;
}

interface Auth {
  OPENAI_API_KEY?: string;
  tokens?: { access_token?: string; refresh_token?: string; account_id?: string };
  last_refresh?: string;
}

export function readCodexSetup(env: Variables): Setup {
  const home = env.CODEX_HOME || join(homeOf(env), ".codex");
  const config = readConfig(join(home, "config.toml"));
  const name = config.model_provider ?? "openai";
  const provider = config.model_providers?.[name];
  const { env_key: key, env_http_headers: headers = {}, requires_openai_auth = name === "openai" } = provider ?? {};
  if (key && !env[key]) throw new DeputyError(`Codex is logged out: its provider ${name} needs the variable ${key}.`);
  const isOwn = (one: string): boolean =>
    one === key || Object.values(headers).includes(one) || (/bedrock/.test(name) && one.startsWith("AWS_"));
  const variables = pick(
    env,
    (one, value) =>
      isOwn(one) ||
      isProxyLogin(one, value) ||
      (requires_openai_auth && /^CODEX_(API_KEY|REFRESH_TOKEN_URL_OVERRIDE)$/.test(one)),
  );
  const own = {
    ...Object.fromEntries(Object.entries(config).filter(([setting]) => KEPT.test(setting))),
    ...(provider && { model_providers: { [name]: provider } }),
    features: {
      ...Object.fromEntries(SWITCHED_OFF.map((feature) => [feature, false])),
      // A run has no limit on time by default, so it would wait for ever for a server that is not there.
      unbounded_connection_retries: false,
      // Newer models call tools from a script. They would poll one that waits for the caller's answer, at a request each time.
      code_mode: { default_exec_yield_time_ms: SCRIPT_WAIT_MS },
    },
    agents: { enabled: false },
    skills: { include_instructions: false },
    shell_environment_policy: { exclude: Object.keys(variables) },
    // A login shell would replace the caller's PATH.
    allow_login_shell: false,
    check_for_update_on_startup: false,
    cli_auth_credentials_store: "file",
  };
  const setup = { variables, files: { "config.toml": stringify(own) }, model: config.model };
  if (!requires_openai_auth || key) return { ...setup, loginKind: `the provider ${name}` };

  const path = join(home, "auth.json");
  const auth: Auth = env.CODEX_API_KEY ? { OPENAI_API_KEY: env.CODEX_API_KEY } : (readPiJson(path) ?? {});
  if (!auth.tokens && !auth.OPENAI_API_KEY) {
    const isInKeyring = /keyring|auto/.test(config.cli_auth_credentials_store ?? "");
    const first = isInKeyring ? 'The sandbox closes the keyring, so set cli_auth_credentials_store = "file". ' : "";
    throw new DeputyError(`Codex is logged out: ${path} holds no login. ${first}Run "codex login".`);
  }
  const files = { ...setup.files, "auth.json": JSON.stringify(auth) };
  if (!auth.tokens) return { ...setup, files, loginKind: "an API key" };
  return { ...setup, files, login: loginOf(path, auth), loginKind: "a ChatGPT account" };
}

function readConfig(path: string): Config {
  const text = readSmallFile(path) ?? "";
  try {
    const config = parse(text) as Config;
    return { ...config, ...config.profiles?.[config.profile ?? ""] };
  } catch (error) {
    // The rest of the message quotes the file, which may hold keys.
    const { line } = error as { line?: number };
    throw new DeputyError(`${path}, line ${line}: ${messageOf(error).split("\n")[0]}`);
  }
}

function loginOf(path: string, { tokens: first = {} }: Auth): LoginFile {
  const claims = Buffer.from(first.access_token?.split(".")[1] ?? "", "base64url").toString();
  return {
    path,
    expiresAt: tryOr(0, () => JSON.parse(claims).exp * 1000) || 0,
    tokensIn: ({ tokens, last_refresh }: Auth) =>
      tokens?.access_token && tokens.refresh_token && tokens.account_id === first.account_id
        ? { tokens, last_refresh }
        : undefined,
  };
}
