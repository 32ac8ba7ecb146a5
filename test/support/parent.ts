import { execFileSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { onJsonLine } from "../../src/system/json-stream.ts";
import { ROOT } from "./files.ts";
import { createWorld, PI } from "./world.ts";

export const isParent = ({ tools }) => tools.includes("delegate");

/**
 * A world whose Pi has this package installed. Told a JSON list of arguments, its model calls `delegate` with each in
 * one reply, and then repeats the results. `script` plays the workers, and `before` may answer any request first.
 */
export async function createParentWorld(script = ({ said }) => `Did ${said.at(-1)}`, options = {}) {
  const asParent = ({ said, body, toolResults }) => {
    const last = body.messages.findLast(({ role }) => role !== "system" && role !== "developer");
    if (last.role === "tool") return options.echo === false ? "The results are in." : toolResults.at(-1);
    if (!said.at(-1).startsWith("[")) return "Noted.";
    return { calls: JSON.parse(said.at(-1)).map((call) => (Array.isArray(call) ? call : ["delegate", call])) };
  };
  const asWorker = (request) => {
    const reply = Array.isArray(script) ? (script[request.turn] ?? script.at(-1)) : script;
    return typeof reply === "function" ? reply(request) : reply;
  };
  const world = await createWorld(
    (request) => options.before?.(request) ?? (isParent(request) ? asParent(request) : asWorker(request)),
    {
      ...options,
      settings: { packages: [ROOT], ...options.settings },
    },
  );
  return Object.assign(world, {
    workerRequests: () => world.requests.filter((request) => !isParent(request)),
    print: (...args) => world.launch(PI, args),
    rpc: (...args) => openRpc(world, args),
    terminal: (size) => openTerminal(world, size),
  });
}

function openRpc(world, args) {
  const process = world.launch(PI, ["--mode", "rpc", ...args], { input: null });
  const events = [];
  const arrivals = new EventEmitter().setMaxListeners(0);
  onJsonLine(process.child.stdout, (event) => events.push(event) && arrivals.emit("event"));
  const until = async (holds, from = 0) => {
    while (!events.slice(from).some(holds)) await once(arrivals, "event");
    return events.slice(from).find(holds);
  };
  const write = (value) => process.child.stdin.write(`${JSON.stringify(value)}\n`);
  let sent = 0;
  const send = async (type, fields = {}) => {
    const id = String(++sent);
    write({ id, type, ...fields });
    return (await until((event) => event.type === "response" && event.id === id)).data;
  };
  const say = async (message) => {
    const from = events.length;
    await send("prompt", { message });
    await until((event) => event.type === "agent_settled", from);
    return events.slice(from);
  };
  const callAll = async (...calls) =>
    (await say(JSON.stringify(calls)))
      .filter((event) => event.type === "tool_execution_end" && !event.parentToolCallId)
      .map(({ result, isError }) => ({ ...result, isError, text: result.content.map((part) => part.text).join("\n") }));
  const isNotice = (event) => event.type === "message_end" && String(event.message.content).startsWith("Notice from");
  return {
    write,
    send,
    say,
    until,
    callAll,
    call: async (args) => (await callAll(args))[0],
    notices: () => events.filter(isNotice).map((event) => event.message.content),
    /** Resolves when the model has answered the notice that names this run. */
    async noticeOf(id) {
      const notice = await until((event) => isNotice(event) && event.message.content.includes(id));
      await until((event) => event.type === "agent_settled", events.indexOf(notice));
      return notice.message.content;
    },
    async command(message) {
      const from = events.length;
      await send("prompt", { message });
      return (await until((event) => event.method === "notify", from)).message;
    },
    async end(signal) {
      if (signal) process.child.kill(signal);
      else process.child.stdin.end();
      return await process;
    },
  };
}

export function openTerminal(world, { columns = 80, rows = 24, command = PI } = {}) {
  const env = { ...world.env, LANG: "C.UTF-8", TERM: "xterm-256color" };
  const tmux = (...args) =>
    execFileSync("tmux", ["-u", "-f", "/dev/null", "-S", join(world.root, "tmux"), ...args], { env, encoding: "utf8" });
  tmux("new-session", "-d", "-x", `${columns}`, "-y", `${rows}`, "-c", world.project, command);
  onTestFinished(() => tmux("kill-server"));
  const screen = () => tmux("capture-pane", "-p");
  return {
    screen,
    press: (...keys) => tmux("send-keys", ...keys),
    type: (text) => tmux("send-keys", "-l", "--", text),
    enter: (text) => tmux("send-keys", "-l", "--", text, ";", "send-keys", "Enter"),
    /** A screen gives no event when it changes. */
    shows: (pattern) =>
      vi.waitFor(
        () => {
          const text = screen();
          if (!pattern.test(text)) throw new Error(`The screen does not show ${pattern}:\n${text}`);
          return text;
        },
        { timeout: 20_000, interval: 25 },
      ),
  };
}
