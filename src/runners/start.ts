import type { SessionManager } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import { movePaths } from "../core/paths.ts";
import type { AttemptSpec } from "../core/protocol/host.ts";
import type { ShellView } from "../core/protocol/workspace.ts";
import { classify } from "../core/run/failure.ts";
import { type OtherRunner, RUNNER_TITLES } from "../core/run/runner.ts";
import type { Guard } from "../guard/guard.ts";
import type { HostPi } from "../host/pi.ts";
import type { CallerTools } from "../host/tools/caller-tools.ts";
import { briefingOf, callTool } from "./briefing.ts";
import type { ProgramHome } from "./home.ts";
import type { Mailbox } from "./mailbox.ts";
import { ProgramProcess } from "./process.ts";
import type { Driver } from "./program.ts";
import type { InstalledProgram } from "./programs.ts";
import { Transcript, type TranscriptOptions } from "./transcript.ts";

const SESSION_ENTRY = "deputy-runner-session";
/** A program gets this long to save its session and exit. It is less than the time that a halted attempt has. */
const EXIT_GRACE_MS = 700;

/** What all starts in one attempt share. */
export interface WorkerParts extends Pick<TranscriptOptions, "emit" | "onDraft" | "onTurnEnd"> {
  pi: HostPi;
  spec: AttemptSpec;
  session: SessionManager;
  guard: Guard;
  mailbox: Mailbox;
  caller: CallerTools;
  signal: AbortSignal;
}

/** One start of a program, from its first message to its exit. */
export class ProgramStart {
  readonly transcript: Transcript;
  readonly #parts: WorkerParts;
  readonly #program: InstalledProgram;
  readonly #view: ShellView;
  readonly #driver: Driver;
  readonly #title: string;
  readonly #child = new ProgramProcess();
  readonly #kill = new AbortController();
  #hasRead = false;
  #hasFailed = false;

  constructor(parts: WorkerParts, program: InstalledProgram, home: ProgramHome, view: ShellView) {
    const { spec, session, guard, mailbox, caller, signal, emit } = parts;
    const runner = spec.plan.runner as OtherRunner;
    this.#parts = parts;
    this.#program = program;
    this.#view = view;
    this.#title = RUNNER_TITLES[runner];
    const tools = [caller.reportTool(), caller.askTool(() => mailbox.hasUnread)].filter(({ name }) =>
      spec.plan.tools.includes(name),
    );
    const briefing = briefingOf(spec, view, guard.briefing, tools);
    const mask = <T>(value: T): T => guard.masker().maskAll(inCheckout(value, view, spec.paths.root));
    const transcript = new Transcript({ ...parts, temp: guard.policy.temp, provider: `@${runner}`, mask });
    this.transcript = transcript;
    transcript.model = { id: briefing.model ?? "default" };
    const lastSession = lastSessionIn(session, home);
    if (!lastSession) mailbox.retell();

    this.#driver = program.drive({
      ...{ ...briefing, session: lastSession, transcript },
      send: (message) => this.#child.send(message),
      callTool: async (name, input) => {
        const tool = transcript.isClosed ? undefined : tools.find((one) => one.name === name);
        return tool
          ? await callTool(tool, mask(input), signal)
          : { text: `${name} cannot be called now.`, isError: true };
      },
      onSession: (id, model) => {
        if (id !== lastSession) session.appendCustomEntry(SESSION_ENTRY, id);
        this.#useModel(model);
      },
      onDelivered: (key) => {
        if (transcript.isClosed) return;
        this.#hasRead = true;
        for (const message of mailbox.markRead(key)) emit({ type: "delivered", message });
      },
      onRetry(text, delayMs = 0, status) {
        const cause = classify({ text, status, piSays: "retry" }, false);
        emit({ type: "retry", model: `@${runner}/${transcript.model.id}`, cause, error: mask(text), delayMs });
      },
      onIdle: (error) => this.#onIdle(error),
    });
  }

  /** Resolves when the program has exited. False if it failed. */
  async run(): Promise<boolean> {
    const { guard, spec } = this.#parts;
    const { path, variables, homeVariable } = this.#program;
    this.#driver.start();
    this.sendUnread();
    const exit = await this.#child.run(guard, this.#view, {
      ...{ command: [path, ...this.#driver.args], env: spec.env, signal: this.#kill.signal },
      variables: { ...variables, ...this.#driver.variables, [homeVariable]: spec.paths.runner?.home ?? "" },
      onMessage: (message) => {
        try {
          this.#driver.receive(message);
        } catch (error) {
          this.#onIdle(`Deputy cannot read what ${path} says: ${messageOf(error)}`);
        }
      },
    });
    this.#end(`${this.#title} stopped with ${exit}`);
    return !this.#hasFailed;
  }

  sendUnread(): void {
    if (!this.transcript.isClosed) this.#parts.mailbox.sendTo(this.#driver);
  }

  /** Ends the program, with its commands. With `error`, this start has failed. */
  interrupt(error?: string): void {
    if (this.transcript.isClosed) return;
    this.#driver.interrupt();
    this.#end(error);
  }

  #useModel(id: string): void {
    const { pi, spec } = this.#parts;
    const listing = pi.runtime.getModel(this.#program.provider, id.replace(/\[.*\]$/, ""));
    this.transcript.model = { id, listing };
    if (listing || !spec.budget.maxCost) return;
    this.interrupt(
      `Pi's catalogue has no prices for ${id}, so the limit on cost cannot hold. Choose another model, or set no limit.`,
    );
  }

  #onIdle(error?: string): void {
    this.transcript.endTurnIfComplete();
    this.#end(error ?? (this.#hasRead ? undefined : `${this.#title} ended without reading its message.`));
    this.#child.endInput();
  }

  #end(error?: string): void {
    if (this.transcript.isClosed) return;
    this.#hasFailed = error !== undefined;
    this.transcript.close(error);
    setTimeout(() => this.#kill.abort(), EXIT_GRACE_MS).unref();
  }
}

/** A program names files by their paths in the run's copy, but its caller and the service know only the checkout. */
function inCheckout<T>(value: T, { relocated }: ShellView, root: string): T {
  if (!relocated || value === undefined) return value;
  return JSON.parse(
    JSON.stringify(value, (_, part) => (typeof part === "string" ? movePaths(part, relocated, root) : part)),
  );
}

/** The program's own session to go on with, unless a crash has lost it. */
function lastSessionIn(session: SessionManager, home: ProgramHome): string | undefined {
  const last = session.getEntries().findLast((entry) => entry.type === "custom" && entry.customType === SESSION_ENTRY);
  const id = last?.type === "custom" ? String(last.data) : undefined;
  return id && home.hasSession(id) ? id : undefined;
}
