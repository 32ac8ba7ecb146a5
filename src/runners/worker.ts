import { randomUUID } from "node:crypto";
import { join, relative } from "node:path";
import { type Api, calculateCost, type Model, type Usage } from "@earendil-works/pi-ai";
import { loadProjectContextFiles, SessionManager } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import type { AttemptSpec } from "../core/protocol/host.ts";
import type { AskWorkspace, ShellView } from "../core/protocol/workspace.ts";
import { classify } from "../core/run/failure.ts";
import type { Image } from "../core/run/plan.ts";
import { type OtherRunner, RUNNER_TITLES, splitRunner } from "../core/run/runner.ts";
import { textIn } from "../core/tool-result.ts";
import type { Guard } from "../guard/guard.ts";
import { secretsIn, secretsInJson } from "../guard/secrets/secrets.ts";
import type { HostPi } from "../host/pi.ts";
import type { TaggedMessage } from "../host/session/first-message.ts";
import { openGuard } from "../host/session/open-guard.ts";
import type { CallerTools } from "../host/tools/caller-tools.ts";
import { ProgramHome, waitForRefresh } from "./home.ts";
import { ProgramProcess } from "./process.ts";
import type { Conversation, Driver } from "./program.ts";
import { findInstalled, type InstalledProgram } from "./programs.ts";
import { type Tokens, Transcript, type TranscriptOptions } from "./transcript.ts";

const SESSION_ENTRY = "deputy-runner-session";
/** A program gets this long to save its session and exit. It is less than the time that a halted attempt has. */
const EXIT_GRACE_MS = 700;

interface Said {
  id?: string;
  text: string;
  images?: Image[];
  /** It is not worth another start of the program. */
  isReminder?: boolean;
  /** Set while the running program has it. */
  key?: string;
}

interface Listener extends Pick<TranscriptOptions, "emit" | "onDraft" | "onTurnEnd"> {
  caller: CallerTools;
  signal: AbortSignal;
  askWorkspace: AskWorkspace;
}

export async function openRunnerWorker(pi: HostPi, spec: AttemptSpec, listener: Listener): Promise<RunnerWorker> {
  const session = SessionManager.open(spec.sessionFile, undefined, spec.plan.cwd);
  const warn = (text: string): void => listener.emit({ type: "warning", text });
  const guard = await openGuard(pi, spec, pi.settings([]), session, listener.askWorkspace, warn);
  return new RunnerWorker(pi, spec, listener, session, guard);
}

/** Codex or Claude Code, run inside the run's sandbox with a home folder of its own. */
export class RunnerWorker {
  readonly session: SessionManager;
  readonly guard: Guard;
  /** Resolves when no start of the program is under way. */
  exited: Promise<unknown> = Promise.resolve();
  readonly #pi: HostPi;
  readonly #spec: AttemptSpec;
  readonly #listener: Listener;
  readonly #runner: OtherRunner;
  #unread: Said[] = [];
  #running: { driver: Driver; transcript: Transcript; end(): void } | undefined;
  #model: { id: string; prices?: Model<Api> } = { id: "default" };

  constructor(pi: HostPi, spec: AttemptSpec, listener: Listener, session: SessionManager, guard: Guard) {
    this.#pi = pi;
    this.#spec = spec;
    this.#listener = listener;
    this.#runner = spec.plan.runner as OtherRunner;
    this.session = session;
    this.guard = guard;
  }

  get hasUnread(): boolean {
    return this.#unread.some(({ isReminder }) => !isReminder);
  }

  get isRunningTools(): boolean {
    return this.#running?.transcript.isRunningTools ?? false;
  }

  say(message: Said): void {
    this.#unread.push({ ...message });
    this.#sendUnread();
  }

  /** Ends this start of the program, with its commands. What it has not read stays for the next. */
  interrupt(): void {
    const running = this.#running;
    if (!running || running.transcript.isClosed) return;
    running.driver.interrupt();
    running.end();
  }

  /** Starts the program with what it has not read, and waits until it has exited. False if it failed. */
  converse(): Promise<boolean> {
    const work = async (): Promise<boolean> => {
      const view = await this.guard.shellView("command");
      const release = await waitForRefresh(() => this.#findProgram().login);
      return await this.#start(view, release).finally(release);
    };
    const conversing = this.guard.attend(work, () => {});
    this.exited = conversing.catch(() => {});
    return conversing;
  }

  #findProgram(): InstalledProgram {
    const program = findInstalled(this.#runner, this.#spec.env, this.#spec.paths.cwd);
    const json = Object.entries(program.files).flatMap(([name, text]) =>
      name.endsWith("json") ? JSON.parse(text) : [],
    );
    this.guard.masker().learn([...secretsIn(program.variables), ...secretsInJson({ json }, "LOGIN")]);
    return program;
  }

  async #start(view: ShellView, onLoggedIn: () => void): Promise<boolean> {
    const { paths, env } = this.#spec;
    const { signal, emit, onDraft } = this.#listener;
    signal.throwIfAborted();
    const program = this.#findProgram();
    const folders = paths.runner as { home: string; sessions: string };
    const home = new ProgramHome(folders, program);
    const [child, kill] = [new ProgramProcess(), new AbortController()];
    const transcript = new Transcript({
      ...{ session: this.session, temp: this.guard.policy.temp, emit, onTurnEnd: this.#listener.onTurnEnd },
      onDraft(text) {
        onLoggedIn();
        onDraft(text);
      },
      model: () => ({
        provider: `@${this.#runner}`,
        model: this.#model.id,
        contextWindow: this.#model.prices?.contextWindow,
      }),
      priced: (tokens) => this.#priced(tokens),
      mask: (value) => this.guard.masker().maskAll(value),
    });
    let failure: string | undefined;
    const end = (error?: string): void => {
      if (transcript.isClosed) return;
      failure = error;
      transcript.close(error);
      setTimeout(() => kill.abort(), EXIT_GRACE_MS).unref();
    };
    const onIdle = (error?: string): void => {
      const isStuck = this.#unread.length > 0 && this.#unread[0] === first;
      transcript.endTurnIfComplete();
      end(error ?? (isStuck ? `${RUNNER_TITLES[this.#runner]} ended without reading its message.` : undefined));
      child.endInput();
    };
    const [first] = this.#unread;
    try {
      const send = (message: object): void => child.send(message);
      const driver = program.drive({ ...this.#conversationIn(home, view, program, end), transcript, send, onIdle });
      this.#running = { driver, transcript, end };
      driver.start();
      this.#sendUnread();
      const exit = await child.run(this.guard, view, {
        ...{ command: [program.path, ...driver.args], env, signal: kill.signal },
        variables: { ...program.variables, [program.homeVariable]: folders.home },
        onMessage(message) {
          try {
            driver.receive(message);
          } catch (error) {
            onIdle(`Deputy cannot read what ${program.path} says: ${messageOf(error)}`);
          }
        },
      });
      end(`${RUNNER_TITLES[this.#runner]} stopped with ${exit}`);
      return failure === undefined;
    } finally {
      this.#running = undefined;
      this.#unread = this.#unread.flatMap(({ key, ...said }) => (said.isReminder ? [] : said));
      // Nothing that has the login in its environment may be left when the checks run.
      await this.guard.sandbox?.stop().finally(home.close);
    }
  }

  #conversationIn(
    home: ProgramHome,
    { relocated }: ShellView,
    program: InstalledProgram,
    fail: (error: string) => void,
  ): Omit<Conversation, "transcript" | "send" | "onIdle"> {
    const { plan, paths, choice, budget } = this.#spec;
    const { caller, emit, signal } = this.#listener;
    const { model: name, thinking } = plan.chain[choice] ?? plan.chain[0];
    const { model } = splitRunner(name);
    this.#model = { id: model ?? "default" };
    const session = this.#lastSession(home);
    const tools = [caller.reportTool(), caller.askTool(() => this.hasUnread)].filter(({ name }) =>
      plan.tools.includes(name),
    );
    const context = plan.projectContext ? loadProjectContextFiles({ cwd: plan.cwd, agentDir: paths.agentDir }) : [];
    const instructions = [plan.instructions, this.guard.briefing, ...context.map(({ content }) => content)];
    const root = relocated ?? paths.root;
    return {
      ...{ plan, model, thinking, session, root, cwd: join(root, relative(paths.root, paths.cwd)) },
      instructions: instructions.filter(Boolean).join("\n\n"),
      tools: tools.map(({ name, description, parameters }) => ({ name, description, inputSchema: parameters })),
      callTool: async (name, given) => {
        const tool = this.#running?.transcript.isClosed ? undefined : tools.find((one) => one.name === name);
        try {
          if (!tool) throw new Error(`${name} cannot be called now.`);
          const input = this.guard.masker().maskAll(given);
          const { content } = await tool.execute(
            "",
            tool.prepareArguments?.(input) ?? input,
            signal,
            undefined,
            {} as never,
          );
          return { text: textIn(content), isError: false };
        } catch (error) {
          return { text: messageOf(error), isError: true };
        }
      },
      onSession: (id, actual) => {
        const prices = this.#pi.runtime.getModel(program.provider, actual.replace(/\[.*\]$/, ""));
        this.#model = { id: actual, prices };
        if (id !== session) this.session.appendCustomEntry(SESSION_ENTRY, id);
        if (prices || !budget.maxCost) return;
        this.#running?.driver.interrupt();
        fail(
          `Pi's catalogue has no prices for ${actual}, so the limit on cost cannot hold. Choose another model, or set no limit.`,
        );
      },
      onDelivered: (key) => this.#noteDelivered(key),
      onRetry: (text, delayMs = 0, status) => {
        const error = this.guard.masker().mask(text);
        emit({ type: "retry", model: name, cause: classify({ text, status }, false), error, delayMs });
      },
    };
  }

  /** The program's session to go on with. If a crash has lost it, a new one is told all that the worker was told. */
  #lastSession(home: ProgramHome): string | undefined {
    const entries = this.session.getEntries();
    const last = entries.findLast((entry) => entry.type === "custom" && entry.customType === SESSION_ENTRY);
    const id = last?.type === "custom" ? String(last.data) : undefined;
    if (id && home.hasSession(id)) return id;
    const told = entries.flatMap((entry) =>
      entry.type === "message" && entry.message.role === "user" ? textIn(entry.message.content) : [],
    );
    if (told.length > 0) this.#unread.unshift({ text: told.join("\n\n"), isReminder: true });
    return undefined;
  }

  #sendUnread(): void {
    const unsent = this.#unread.filter(({ key }) => !key);
    if (!this.#running || this.#running.transcript.isClosed || unsent.length === 0) return;
    const key = randomUUID();
    for (const said of unsent) said.key = key;
    const images = unsent.flatMap((said) => said.images ?? []);
    this.#running.driver.say(key, unsent.map(({ text }) => text).join("\n\n"), images);
  }

  #noteDelivered(key: string): void {
    if (this.#running?.transcript.isClosed) return;
    for (const { id, text } of this.#unread.filter((said) => said.key === key)) {
      const tag: TaggedMessage = { deputyMessage: id };
      this.session.appendMessage({ role: "user", content: [{ type: "text", text }], timestamp: Date.now(), ...tag });
      if (id) this.#listener.emit({ type: "delivered", message: id });
    }
    this.#unread = this.#unread.filter((said) => said.key !== key);
  }

  #priced(tokens: Tokens): Usage {
    const totalTokens = tokens.input + tokens.output + tokens.cacheRead + tokens.cacheWrite;
    const usage = { ...tokens, totalTokens, cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 } };
    return this.#model.prices ? { ...usage, cost: calculateCost(this.#model.prices, usage) } : usage;
  }
}
