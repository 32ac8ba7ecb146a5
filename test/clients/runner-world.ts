import { networkInterfaces } from "node:os";
import { delimiter } from "node:path";
import { expect } from "vitest";
import { commitAll } from "../support/files.ts";
import { createWorld, SYSTEM_PATH } from "../support/world.ts";
import { REPLIES, serveOnLoopback } from "./wire.ts";

export const KEYS = { codex: "codex-key-5d41402abc4b", claude: "claude-key-7d793037a076" };

/** Each program's own form of the calls that a script makes. */
const CALLS = {
  responses: {
    bash: ({ command }) => ({ name: "exec_command", input: { cmd: command, yield_time_ms: 30_000 } }),
    write: ({ path, text }) => ({
      name: "apply_patch",
      input: `*** Begin Patch\n*** Add File: ${path}\n+${text}\n*** End Patch`,
    }),
    script: (code) => ({ name: "exec", input: code }),
    other: (input, name) => ({ name, input }),
  },
  messages: {
    bash: (input) => ({ name: "Bash", input }),
    write: ({ path, text }) => ({ name: "Write", input: { file_path: path, content: `${text}\n` } }),
    other: (input, name) => ({ name: `mcp__deputy__${name}`, input }),
  },
};

function requestOf(api, text, headers) {
  const body = JSON.parse(text);
  const items = body.input ?? body.messages.flatMap(({ content }) => content);
  const results = items.filter(({ type }) => /_call_output$|^tool_result$/.test(type));
  const resultText = ({ output, content = output }) =>
    typeof content === "string" ? content : JSON.stringify(content);
  return { runner: api === "responses" ? "codex" : "claude", body, text, headers, results: results.map(resultText) };
}

/** A call as Codex's newer models make it, from a script. */
export const inScript = (code) => ({ calls: [["script", code]] });

export const codexConfig = (url, login = 'env_key = "MOCK_KEY"') => `model = "gpt-5.5"
model_provider = "mock"
analytics.enabled = false
[model_providers.mock]
name = "mock"
base_url = "${url}/v1"
wire_api = "responses"
${login}
`;

/**
 * A user's machine with the real Codex and Claude Code, whose model is `script`. That is a function of the request, or a
 * list with a reply for each request in turn. A reply that is itself a list holds the events of a stream.
 * `serve` answers requests that are for no model.
 */
export async function createRunnerWorld(
  script,
  { home, env, project, piScript, serve, path = SYSTEM_PATH, ...options } = {},
) {
  expect(Object.keys(networkInterfaces()), "the network must be loopback alone").toEqual(["lo"]);
  const asked = [];
  const url = await serveOnLoopback(async (api, text, headers) => {
    if (!CALLS[api]) return serve?.(api, text);
    const request = requestOf(api, text, headers);
    const place = asked.push(request) - 1;
    const next = Array.isArray(script) ? (script[place] ?? script.at(-1)) : script;
    const reply = await (typeof next === "function" ? next(request) : next);
    if (reply.json || Array.isArray(reply)) return reply;
    const calls = (reply.calls ?? []).map(([name, input]) => (CALLS[api][name] ?? CALLS[api].other)(input, name));
    return REPLIES[api](reply.calls ? reply.text : reply, calls, request.body.model);
  });
  const world = await createWorld(piScript, {
    ...options,
    project: { "a.txt": "old\n", ...project },
    home: { ".codex/config.toml": codexConfig(url), ...home?.(url) },
    env: {
      PATH: [process.env.CLIENTS_BIN, path].join(delimiter),
      ...{ MOCK_KEY: KEYS.codex, ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: KEYS.claude },
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      ...env?.(url),
    },
  });
  commitAll(world.project);
  return Object.assign(world, { asked });
}
