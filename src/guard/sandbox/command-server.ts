import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Duplex, Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { oneLine, shellQuote } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { OutputPipe } from "./output-pipe.ts";

const KILLED = 137;

/**
 * Runs inside the sandbox, in any bash from 3.2 on. A command gets a process group and a named pipe of its own, so that
 * it can be ended alone and its background jobs write into no later command's output.
 */
const SCRIPT = `
pipes=$1 shell=$2 next=$3 groups=
eval "$4"
mkfifo "$pipes/$next" && echo "pipe $next"
while IFS= read -r -d '' verb && IFS= read -r -d '' setting && IFS= read -r -d '' text; do
  case $verb in
    run)
      (
        set -m
        exec 3>"$pipes/$next"
        (eval "$setting"; exec "$shell" -c "$text") </dev/null >&3 2>&3 3>&- &
        echo "started $next $!"
        wait $! 2>/dev/null
        echo "ended $next $?"
      ) &
      next=$((next + 1))
      mkfifo "$pipes/$next" && echo "pipe $next" ;;
    lost) echo "ended $text ${KILLED}" ;;
    keep) groups="$groups -$text" ;;
    kill) kill -KILL -- "-$text" 2>/dev/null ;;
    count) set -- /proc/[0-9]*; echo "count $#" ;;
  esac
done
[ -z "$groups" ] || kill -KILL -- $groups 2>/dev/null
`;

interface ServerOptions {
  /** The command prefix that puts the server in the sandbox. */
  launcher: string[];
  /** Whether the launcher is bubblewrap, which describes the sandbox on descriptor 4. */
  hasNamespace: boolean;
  /** Whether the launcher remounts the overlays for each line on descriptor 3. */
  canRefresh: boolean;
  scratch: string;
  cwd: string;
  env: Variables;
  bash: string;
  /** The shell that runs the commands. */
  shell: string;
  /** Shell code that runs once, first. */
  prelude: string;
}

export interface Execution {
  onData(data: Buffer): void;
  signal?: AbortSignal;
  variables: Variables;
}

let serversStarted = 0;

/** One long-lived bash that starts commands on request. Starting one costs two forks of a tiny process. */
export class CommandServer {
  readonly ready: Promise<void>;
  readonly exited: Promise<string>;
  isAlive = true;
  /** The folder through which other processes see the sandbox's files. It is set once the server is ready. */
  root = "";
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #pipes: string;
  readonly #pendingReplies = new Map<string, PromiseWithResolvers<string>>();
  readonly #outputs = new Set<OutputPipe>();
  readonly #refresher: Duplex | undefined;
  readonly #refreshes = { asked: 0, done: 0 };
  /** The number of the next pipe. Each server starts far from the last one, so it never meets an old pipe. */
  #next = (Date.now() % 1e6) * 1e6 + (serversStarted++ % 100) * 1e4;

  constructor({ launcher, hasNamespace, canRefresh, scratch, cwd, env, bash, shell, prelude }: ServerOptions) {
    this.#pipes = join(scratch, "pipes");
    const script = join(scratch, "serve");
    writeFileSync(script, SCRIPT);
    const [program = bash, ...args] = [...launcher, bash, script, this.#pipes, shell, String(this.#next), prelude];
    const extra = [canRefresh, hasNamespace].map((isUsed) => (isUsed ? "pipe" : "ignore"));
    const child = spawn(program, args, { cwd, env, detached: true, stdio: ["pipe", "pipe", "pipe", ...extra] });
    this.#child = child as ChildProcessWithoutNullStreams;
    this.#refresher = (child.stdio[3] as Duplex | null)?.on("error", () => {});
    this.#refresher?.on("data", ({ length }: Buffer) => {
      for (let left = length; left > 0; left--) this.#pendingReply(`refreshed ${++this.#refreshes.done}`).resolve("");
    });
    this.#child.stdin.on("error", () => {});
    let stderr = "";
    this.#child.stderr.setEncoding("utf8").on("data", (text: string) => {
      stderr = (stderr + text).slice(-1000);
    });
    createInterface({ input: this.#child.stdout }).on("line", (line) => {
      const words = line.split(" ");
      this.#pendingReply(words.slice(0, words[0] === "count" ? 1 : 2).join(" ")).resolve(words.at(-1) ?? "");
    });

    this.exited = new Promise<string>((resolve) => {
      this.#child.on("error", (error) => resolve(error.message));
      this.#child.on("exit", () => [this.#child.stdin, this.#refresher].map((stream) => stream?.destroy()));
      this.#child.on("close", () => resolve(oneLine(stderr, 300)));
    }).then((cause) => {
      this.isAlive = false;
      for (const output of this.#outputs) {
        output.finish();
        output.close();
      }
      for (const { reject } of this.#pendingReplies.values())
        reject(new Error(`The sandbox ended${cause && `: ${cause}`}`));
      return cause;
    });
    const info = hasNamespace ? json(child.stdio[4] as Readable) : undefined;
    info?.catch(() => {});
    this.ready = this.#pendingReply(`pipe ${this.#next}`).promise.then(async () => {
      if (info) this.root = `/proc/${((await info) as Record<string, number>)["child-pid"]}/root`;
    });
  }

  /** Remounts the overlays, so that they show the current files of their lower folders. */
  async refresh(): Promise<void> {
    if (!this.#refresher) return;
    this.#refresher.write("\n");
    await this.#waitFor(`refreshed ${++this.#refreshes.asked}`);
  }

  /** Returns the exit status. `killJobsOnExit` is for sandboxes with no pid namespace to end background jobs. */
  async run(command: string, { onData, signal, variables }: Execution, killJobsOnExit: boolean): Promise<number> {
    const number = this.#next++;
    await this.#waitFor(`pipe ${number}`);
    const path = join(this.#pipes, String(number));
    const output = new OutputPipe(path);
    this.#outputs.add(output);
    const exports = Object.entries(variables).map(([name, value]) => `export ${name}=${shellQuote(value)}`);
    this.#send("run", exports.join("\n"), command);
    const group = await this.#waitFor(`started ${number}`).catch((error) => {
      output.close();
      throw error;
    });
    rmSync(path, { force: true });
    if (killJobsOnExit) this.#send("keep", "", group);

    const kill = (): void => this.#send("kill", "", group);
    if (signal?.aborted) kill();
    signal?.addEventListener("abort", kill);
    output.follow(onData, () => {
      this.#outputs.delete(output);
      // The subshell that reports the status may have been killed. If not, its reply comes before this one.
      if (this.#pendingReplies.has(`ended ${number}`)) this.#send("lost", "", String(number));
    });
    const status = await this.#waitFor(`ended ${number}`).catch(() => KILLED);
    signal?.removeEventListener("abort", kill);
    output.finish();
    return Number(status);
  }

  /** Meaningful only in a pid namespace. */
  async countProcesses(): Promise<number> {
    this.#send("count", "", "");
    return Number(await this.#waitFor("count"));
  }

  /** With `force` the server is killed, which in a pid namespace ends all its processes too. */
  async close(force: boolean): Promise<void> {
    if (force) this.#child.kill("SIGKILL");
    else this.#child.stdin.end();
    const killTimer = setTimeout(() => {
      this.#child.kill("SIGKILL");
      for (const stream of [this.#child.stdout, this.#child.stderr]) stream.destroy();
    }, 1000);
    await this.exited;
    clearTimeout(killTimer);
  }

  #send(verb: string, setting: string, text: string): void {
    this.#child.stdin.write(`${verb}\0${setting}\0${text.replaceAll("\0", "")}\0`);
  }

  #pendingReply(key: string): PromiseWithResolvers<string> {
    const reply = this.#pendingReplies.get(key) ?? Promise.withResolvers<string>();
    if (!this.#pendingReplies.has(key)) reply.promise.catch(() => {});
    if (!this.isAlive) reply.reject(new Error("The sandbox ended."));
    this.#pendingReplies.set(key, reply);
    return reply;
  }

  async #waitFor(key: string): Promise<string> {
    return await this.#pendingReply(key).promise.finally(() => this.#pendingReplies.delete(key));
  }
}
