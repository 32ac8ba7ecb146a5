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

export interface Client {
  skills: string;
  /** What brings the client's config to hold `launch`, or without one to hold no such server. */
  steps(launch: Launch | undefined, ask: (command: string[]) => string): Step[];
}

function readConfig(path: string): {
  text: string;
  value: Record<string, Record<string, object | undefined> | undefined>;
} {
  const text = existsSync(path) ? readFileSync(path, "utf8") : "";
  const tree = parseJsonc(text.replace(/^\ufeff/, " "), path);
  return { text, value: Object(tree && JSON.parse(JSON.stringify(getNodeValue(tree)))) };
}

function holds(entry: object | undefined, launch: Launch): boolean {
  const { command, args, env } = Object(entry);
  return isDeepStrictEqual({ command, args, env: { ...env } }, { ...launch, env: { ...env, ...launch.env } });
}

const envFlags = (env: Record<string, string>): string[] =>
  Object.entries(env).flatMap((pair) => ["--env", pair.join("=")]);

/** `codex mcp add` replaces a server's whole table. */
function checkNothingIsLost(path: string, launch: Launch): void {
  const entry = Object(parseToml(readFileSync(path, "utf8")).mcp_servers)[NAME] ?? {};
  const keys = Object.keys(entry).filter((key) => !Object.hasOwn(launch, key));
  if (keys.length > 0) {
    const cure = `Set ${JSON.stringify(launch)} there by hand, or first run this with --remove.`;
    throw new DeputyError(`Codex would drop your ${keys.join(", ")} from Deputy's entry in ${path}. ${cure}`);
  }
}

export function clientsOf(env: NodeJS.ProcessEnv, home: string): Record<string, Client> {
  const codex = env.CODEX_HOME || join(home, ".codex");
  const opencode = join(env.XDG_CONFIG_HOME || join(home, ".config"), "opencode");
  return {
    claude: {
      skills: join(env.CLAUDE_CONFIG_DIR || join(home, ".claude"), "skills"),
      steps(launch) {
        const known = readConfig(join(env.CLAUDE_CONFIG_DIR || home, ".claude.json")).value.mcpServers?.[NAME];
        if (launch && holds(known, launch)) return [];
        const variables = envFlags({ ...Object(known).env, ...launch?.env });
        const mcp = (verb: string, ...rest: string[]): Step => ({
          run: ["claude", "mcp", verb, "--scope", "user", NAME, ...rest],
        });
        return [
          ...(known ? [mcp("remove")] : []),
          ...(launch ? [mcp("add", ...variables, "--", launch.command, ...launch.args)] : []),
        ];
      },
    },

    codex: {
      skills: join(codex, "skills"),
      steps(launch, ask) {
        const known = JSON.parse(ask(["codex", "mcp", "get", NAME, "--json"]) || "{}").transport;
        if (!launch) return known ? [{ run: ["codex", "mcp", "remove", NAME] }] : [];
        if (holds(known, launch)) return [];
        if (known) checkNothingIsLost(join(codex, "config.toml"), launch);
        const variables = envFlags({ ...known?.env, ...launch.env });
        return [{ run: ["codex", "mcp", "add", NAME, ...variables, "--", launch.command, ...launch.args] }];
      },
    },

    // Its command can add a server but not remove one, so the file is edited, with its comments kept.
    opencode: {
      skills: join(opencode, "skills"),
      steps(launch) {
        const paths = ["opencode.jsonc", "opencode.json"].map((name) => join(opencode, name));
        const write =
          paths.find((path) => readConfig(path).value.mcp?.[NAME]) ??
          paths.find(existsSync) ??
          join(opencode, "opencode.json");
        const { text, value } = readConfig(write);
        const known = value.mcp?.[NAME];
        const entry = launch && {
          ...known,
          type: "local",
          command: [launch.command, ...launch.args],
          environment: { ...Object(known).environment, ...launch.env },
        };
        if (isDeepStrictEqual(entry, known)) return [];
        return [{ write, text: withProperty(text || "{}\n", ["mcp", NAME], entry) }];
      },
    },
  };
}
