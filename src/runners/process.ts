import { randomUUID } from "node:crypto";
import { closeSync, constants, fstatSync, openSync, writeSync } from "node:fs";
import { join } from "node:path";
import { StringDecoder } from "node:string_decoder";
import { stripVTControlCharacters } from "node:util";
import { parseJsonLine, toJsonLine } from "../core/json-lines.ts";
import type { ShellView } from "../core/protocol/workspace.ts";
import { oneLine, shellQuote } from "../core/text/text.ts";
import type { Variables } from "../core/variables.ts";
import type { Guard } from "../guard/guard.ts";
import { tryOr } from "../system/files.ts";

const RETRY_MS = 5;
/** What a Codex or Claude Code that calls Deputy says about its own session. */
const CALLERS_SESSION =
  /^(CLAUDECODE|CLAUDE_CODE_(ENTRYPOINT|SSE_PORT|\w*(SESSION|SOCKET)\w*)|CODEX_(SANDBOX\w*|THREAD_ID))$/;

export interface ProcessOptions {
  command: string[];
  /** The caller's environment, and what this process gets beyond the sandbox's. */
  env: Variables;
  variables: Variables;
  signal: AbortSignal;
  onMessage(message: object): void;
}

/** Node's own line reader also breaks at U+2028, which Codex does not escape. */
function lineSplitter(onLine: (text: string) => void): (data: Buffer) => void {
  const decoder = new StringDecoder();
  let line = "";
  return (data) => {
    const [rest, ...more] = decoder.write(data).split("\n");
    line += rest;
    for (const next of more) {
      onLine(line);
      line = next;
    }
  };
}

/** A program that runs as one command in the run's sandbox, and speaks JSON lines. Its input is a named pipe. */
export class ProgramProcess {
  #input: number | undefined;
  #unsent = Buffer.alloc(0);
  #isInputEnded = false;

  /** Resolves when it has exited, with how it did so and its last complaint. */
  async run(
    guard: Guard,
    view: ShellView,
    { command, env, variables, signal, onMessage }: ProcessOptions,
  ): Promise<string> {
    const key = randomUUID();
    const pipe = join(guard.policy.paths.scratch, "pipes", key);
    const [input, errors] = [pipe, `${pipe}.log`].map(shellQuote);
    const unset = Object.keys(env).filter((name) => CALLERS_SESSION.test(name));
    // Its errors go to a file, because they could land in the middle of a message.
    const line = `unset _none ${unset.join(" ")}; mkfifo ${input} && echo ${key} && { rm ${input}; ${command.map(shellQuote).join(" ")} 2>${errors}; } <${input} 2>/dev/null
status=$?; echo; tail -n 3 ${errors}; echo; rm -f ${errors}; exit $status`;
    let complaint = "";
    const onData = lineSplitter((text) => {
      const message = parseJsonLine<unknown>(text);
      if (text === key) this.#open(pipe);
      else if (typeof message === "object" && message) onMessage(message);
      else complaint = `${complaint} ${text}`.slice(-1000);
    });
    try {
      const status = await guard.openSandbox().run(view, line, { variables, signal, onData });
      return oneLine(`exit status ${status}. ${stripVTControlCharacters(complaint)}`, 600);
    } finally {
      this.#unsent = Buffer.alloc(0);
      this.endInput();
    }
  }

  send(message: object): void {
    if (this.#isInputEnded) return;
    const isWaiting = this.#unsent.length > 0;
    this.#unsent = Buffer.concat([this.#unsent, Buffer.from(toJsonLine(message))]);
    if (!isWaiting) this.#flush();
  }

  /** Both programs exit when their input ends. */
  endInput(): void {
    this.#isInputEnded = true;
    this.#flush();
  }

  /** Opening it for reading too never waits for the other side. */
  #open(pipe: string): void {
    const input = tryOr(undefined, () =>
      openSync(pipe, constants.O_RDWR | constants.O_NONBLOCK | constants.O_NOFOLLOW),
    );
    if (input === undefined) return;
    if (fstatSync(input).isFIFO()) this.#input ??= input;
    if (this.#input !== input) closeSync(input);
    this.#flush();
  }

  /** A full pipe is tried again, because macOS does not tell an event loop when it has room. */
  #flush(): void {
    const input = this.#input;
    if (input === undefined) return;
    this.#unsent = this.#unsent.subarray(tryOr(0, () => writeSync(input, this.#unsent)));
    if (this.#unsent.length > 0) setTimeout(() => this.#flush(), RETRY_MS);
    else if (this.#isInputEnded) {
      this.#input = undefined;
      closeSync(input);
    }
  }
}
