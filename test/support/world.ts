import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { connect } from "../../src/client/index.ts";
import { startScriptedModel } from "../../src/demo/scripted-model.ts";
import { git, ROOT, scratchFolder, writeFiles } from "./files.ts";

export const DEPUTY = join(ROOT, "dist", "deputy.cjs");
export const PI = join(ROOT, "node_modules", ".bin", "pi");
export const SYSTEM_PATH = [dirname(process.execPath), "/usr/local/bin", "/opt/homebrew/bin", "/usr/bin", "/bin"].join(
  delimiter,
);

const PRICED = { cost: { input: 10, output: 100, cacheRead: 0, cacheWrite: 0 } };

/**
 * A user's machine: a home with Pi set up, a git project, and its own service. Only the model is scripted.
 * `script` may be a list, with the reply for each turn.
 */
export async function createWorld(
  script = () => "ok",
  { home: homeFiles = {}, project: projectFiles = {}, ...options } = {},
) {
  const root = scratchFolder(options.parent);
  const home = join(root, options.homeName ?? "home");
  const agentDir = join(home, ".pi", "agent");
  const project = join(root, "project");
  const requests = [];
  const model = await startScriptedModel((request) => {
    requests.push(request);
    const reply = Array.isArray(script) ? (script[request.turn] ?? script.at(-1)) : script;
    return typeof reply === "function" ? reply(request) : reply;
  });

  const models = [
    { id: "main", input: ["text", "image"], reasoning: true, ...PRICED },
    { id: "other", ...PRICED },
    ...(options.models ?? []),
  ];
  writeFiles(agentDir, {
    "models.json": { providers: { lab: model.provider(models, options.apiKey), ...options.providers?.(model) } },
    "settings.json": { defaultProvider: "lab", defaultModel: "main", ...options.settings },
    ...(options.config && { "deputy.json": options.config }),
    ...(options.trusted && { "trust.json": { [project]: true } }),
  });
  writeFiles(home, typeof homeFiles === "function" ? homeFiles(model) : homeFiles);
  mkdirSync(project);
  git(project, "init");
  writeFiles(project, typeof projectFiles === "function" ? projectFiles(model) : projectFiles);

  const env = { HOME: home, PATH: [SYSTEM_PATH, dirname(PI)].join(delimiter), PI_OFFLINE: "1", ...options.env };
  const children = [];
  const client = (more = {}) => connect({ cwd: project, ...more, env: { ...env, ...more.env } });
  const deputy = client();
  // Writers in one folder take turns, so runs that must overlap are readers.
  const asReader = (start) => (options) =>
    start({ agent: "explorer", ...(typeof options === "string" ? { task: options } : options) });
  const readers = {
    start: asReader((options) => deputy.start(options)),
    run: asReader((options) => deputy.run(options)),
  };

  /** Without `input` there is no standard input. With `input: null` it stays open. */
  function launch(command, args, { input, cwd = project, env: more } = {}) {
    const child = spawn(command, args, {
      cwd,
      env: { ...env, ...more },
      stdio: [input === undefined ? "ignore" : "pipe", "pipe", "pipe"],
    });
    children.push(child);
    child.stdin?.on("error", () => {});
    if (input !== null) child.stdin?.end(input);
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"])
      child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
    const finished = once(child, "close").then(([status]) => ({ status, ...output }));
    const says = async (name, pattern) => {
      while (!pattern.test(output[name])) await once(child[name], "data");
    };
    return Object.assign(finished, { child, says });
  }
  const cli = (args, more) => launch(process.execPath, [DEPUTY, ...args], more);

  onTestFinished(async () => {
    for (const child of children) child.kill("SIGKILL");
    const live = (await deputy.serviceStatus()).pid ? await deputy.list() : [];
    if (live.length > 0) await deputy.cancel(live.filter((run) => run.state !== "ended"));
    await deputy.stopService();
    model.close();
  });

  return {
    root,
    home,
    agentDir,
    project,
    env,
    model,
    requests,
    deputy,
    readers,
    client,
    launch,
    cli,
    json: async (args, more) => JSON.parse((await cli([...args, "--json"], more)).stdout),
    read: (name) => readFileSync(join(project, name), "utf8"),

    /** Resolves with the run's first event of a type, whether it has happened yet or not. */
    async event(run, type, holds = () => true) {
      for await (const event of deputy.events(run)) if (event.type === type && holds(event)) return event;
      throw new Error(`The run ended without a ${type} event`);
    },

    /** A shell command that runs until it is released, and says when it has begun. */
    heldCommand(name = "held") {
      // A named pipe in /tmp would be the sandbox's own.
      const folder = scratchFolder("/var/tmp");
      const [begun, go] = ["begun", "go"].map((part) => join(folder, `${name}-${part}`));
      execFileSync("mkfifo", [begun, go]);
      return {
        call: ["bash", { command: `echo begun > ${begun}; cat ${go}; : ${root}` }],
        pipe: begun,
        begun: () => readFile(begun, "utf8"),
        release: (text = "released") => writeFile(go, text),
        isRunning: () => execFileSync("ps", ["-A", "-o", "args="], { encoding: "utf8" }).includes(`cat ${go}`),
      };
    },

    async killService() {
      const { pid, hosts } = await deputy.serviceStatus();
      process.kill(pid, "SIGKILL");
      await untilGone(pid, ...hosts.map((host) => host.pid));
    },
  };
}

/** A reply that the model holds back until the test gives it. */
export function heldReply() {
  const asked = Promise.withResolvers();
  const reply = Promise.withResolvers();
  const script = (request) => {
    asked.resolve(request);
    return reply.promise;
  };
  return Object.assign(script, { asked: asked.promise, give: reply.resolve });
}

/** Processes that are not our children give no event when they end. */
export function untilGone(...pids) {
  return vi.waitUntil(() => pids.every((pid) => !isAlive(pid)), { timeout: 30_000, interval: 10 });
}

export function isAlive(pid) {
  try {
    return !execFileSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" })
      .trim()
      .startsWith("Z");
  } catch {
    return false;
  }
}

/** For tests of failures that are retried. */
export const QUICK_RETRIES = { retry: { baseDelayMs: 1 } };

export const bash = (command) => ({ calls: [["bash", { command }]] });
export const refusal = (status, message, headers) => ({ status, headers, body: { error: { message } } });
export const spentWindow = (seconds = 3600) => ({
  status: 429,
  body: { error: { type: "usage_limit_reached", message: "Spent.", resets_in_seconds: seconds } },
});
export const lastResult = ({ toolResults }) => toolResults.at(-1);
export const agentFile = (head, body = "You are a test agent.") => `---\n${head}\n---\n${body}\n`;

/** A model that makes these replies in turn, then answers with all the tool results as JSON. */
export const doing =
  (...replies) =>
  ({ turn, toolResults }) =>
    replies[turn] ?? JSON.stringify(toolResults);

/** A model that runs the first line of what it was last told as a command, then says "done". */
export const obeying = ({ said, body }) =>
  body.messages.at(-1).role === "user" ? bash(said.at(-1).split("\n")[0]) : "done";

export const sleepers = (mark) =>
  execFileSync("ps", ["-A", "-o", "args="], { encoding: "utf8" })
    .split("\n")
    .filter((line) => line.startsWith(`sleep ${mark}`));

/** Each way in which a run can get files of its own, as options for a world. */
export const ISOLATIONS = {
  overlays: () => ({}),
  "bubblewrap's overlays": () => ({ env: { PATH: pathWithout("unshare") } }),
  copies: () => ({ config: { workspace: { overlay: false } } }),
};

export function pathWithout(program) {
  const folder = scratchFolder("/var/tmp");
  execFileSync("sh", ["-c", `ln -s /usr/bin/* ${folder}; rm -f ${folder}/${program}`]);
  return [dirname(process.execPath), folder, dirname(PI)].join(delimiter);
}
