import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { getNodeValue } from "jsonc-parser";
import { parse as parseToml } from "smol-toml";
import { DeputyError } from "../core/errors.ts";
import { parseJsonc } from "../core/text/jsonc.ts";
import { withProperty } from "./jsonc-edit.ts";

const NAME = "deputy";

/** How a client starts Deputy's MCP server. */
export interface Launch {
  command: string;
  args: string[];
  env: Record<string, string>;
}

export type Step = { run: string[] } | { write: string; text: string } | { remove: string };

export interface McpClient {
  skills: string;
  /** The steps that register `launch` with the client, or that remove Deputy's server if it is undefined. */
  steps(launch: Launch | undefined, outputOf: (command: string[]) => string): Step[];
}

function readConfig(path: string): {
  text: string;
  value: Record<string, Record<string, object | undefined> | undefined>;
} {
  const text = existsSync(path) ? readFileSync(path, "utf8") : "";
  const tree = parseJsonc(text.replace(/^\ufeff/, " "), path);
  return { text, value: Object(tree && JSON.parse(JSON.stringify(getNodeValue(tree)))) };
}

function matchesLaunch(entry: object | undefined, launch: Launch): boolean {
  const { command, args, env } = Object(entry);
  return isDeepStrictEqual({ command, args, env: { ...env } }, { ...launch, env: { ...env, ...launch.env } });
}

const envFlags = (env: Record<string, string>): string[] =>
  Object.entries(env).flatMap((pair) => ["--env", pair.join("=")]);

/** Refuses to go on if the user added settings to Deputy's entry, because `codex mcp add` replaces the whole entry. */
function checkNothingIsLost(path: string, launch: Launch): void {
  const entry = Object(parseToml(readFileSync(path, "utf8")).mcp_servers)[NAME] ?? {};
  const keys = Object.keys(entry).filter((key) => !Object.hasOwn(launch, key));
  if (keys.length > 0) {
    const advice = `Set ${JSON.stringify(launch)} there by hand, or first run this with --remove.`;
    throw new DeputyError(`Codex would drop your ${keys.join(", ")} from Deputy's entry in ${path}. ${advice}`);
  }
}

export function mcpClientsOf(env: NodeJS.ProcessEnv, home: string): Record<string, McpClient> {
  const codex = env.CODEX_HOME || join(home, ".codex");
  const opencode = join(env.XDG_CONFIG_HOME || join(home, ".config"), "opencode");
  return {
    claude: {
      skills: join(env.CLAUDE_CONFIG_DIR || join(home, ".claude"), "skills"),
      steps(launch) {
        const existing = readConfig(join(env.CLAUDE_CONFIG_DIR || home, ".claude.json")).value.mcpServers?.[NAME];
        if (launch && matchesLaunch(existing, launch)) return [];
        const variables = envFlags({ ...Object(existing).env, ...launch?.env });
        const mcp = (verb: string, ...rest: string[]): Step => ({
          run: ["claude", "mcp", verb, "--scope", "user", NAME, ...rest],
        });
        return [
          ...(existing ? [mcp("remove")] : []),
          ...(launch ? [mcp("add", ...variables, "--", launch.command, ...launch.args)] : []),
        ];
      },
    },

    codex: {
      skills: join(codex, "skills"),
      steps(launch, outputOf) {
        const existing = JSON.parse(outputOf(["codex", "mcp", "get", NAME, "--json"]) || "{}").transport;
        if (!launch) return existing ? [{ run: ["codex", "mcp", "remove", NAME] }] : [];
        if (matchesLaunch(existing, launch)) return [];
        if (existing) checkNothingIsLost(join(codex, "config.toml"), launch);
        const variables = envFlags({ ...existing?.env, ...launch.env });
        return [{ run: ["codex", "mcp", "add", NAME, ...variables, "--", launch.command, ...launch.args] }];
      },
    },

    // OpenCode's command cannot remove a server, so its config file is edited directly, keeping the comments.
    opencode: {
      skills: join(opencode, "skills"),
      steps(launch) {
        const paths = ["opencode.jsonc", "opencode.json"].map((name) => join(opencode, name));
        const write =
          paths.find((path) => readConfig(path).value.mcp?.[NAME]) ??
          paths.find(existsSync) ??
          join(opencode, "opencode.json");
        const { text, value } = readConfig(write);
        const existing = value.mcp?.[NAME];
        const entry = launch && {
          ...existing,
          type: "local",
          command: [launch.command, ...launch.args],
          environment: { ...Object(existing).environment, ...launch.env },
        };
        if (isDeepStrictEqual(entry, existing)) return [];
        return [{ write, text: withProperty(text || "{}\n", ["mcp", NAME], entry) }];
      },
    },
  };
}
