import { SessionManager } from "@earendil-works/pi-coding-agent";
import type { AskWorkspace, ShellView } from "../core/protocol/workspace.ts";
import type { OtherRunner } from "../core/run/runner.ts";
import type { Guard } from "../guard/guard.ts";
import { secretsIn, secretsInJson } from "../guard/secrets/secrets.ts";
import { openGuard } from "../host/session/open-guard.ts";
import { ProgramHome, waitForRefresh } from "./home.ts";
import { Mailbox, type Said } from "./mailbox.ts";
import { findInstalled, type InstalledProgram } from "./programs.ts";
import { ProgramStart, type WorkerParts } from "./start.ts";

export async function openRunnerWorker(
  parts: Omit<WorkerParts, "session" | "guard" | "mailbox"> & { askWorkspace: AskWorkspace },
): Promise<RunnerWorker> {
  const { pi, spec, emit, askWorkspace } = parts;
  const session = SessionManager.open(spec.sessionFile, undefined, spec.plan.cwd);
  const warn = (text: string): void => emit({ type: "warning", text });
  const guard = await openGuard(pi, spec, pi.settings([]), session, askWorkspace, warn);
  return new RunnerWorker({ ...parts, session, guard, mailbox: new Mailbox(session) });
}

/** Starts Codex or Claude Code as often as an attempt needs, each time with its login, and cleans up after each start. */
export class RunnerWorker {
  readonly session: SessionManager;
  readonly guard: Guard;
  /** Resolves when no start of the program is under way. */
  exited: Promise<unknown> = Promise.resolve();
  readonly #parts: WorkerParts;
  #running: ProgramStart | undefined;

  constructor(parts: WorkerParts) {
    this.#parts = parts;
    this.session = parts.session;
    this.guard = parts.guard;
  }

  get hasUnread(): boolean {
    return this.#parts.mailbox.hasUnread;
  }

  get isRunningTools(): boolean {
    return this.#running?.transcript.isRunningTools ?? false;
  }

  say(message: Said): void {
    this.#parts.mailbox.add(message);
    this.#running?.sendUnread();
  }

  /** Ends this start of the program, with its commands. What it has not read stays for the next. */
  interrupt(): void {
    this.#running?.interrupt();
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
    const { plan, env, paths } = this.#parts.spec;
    const program = findInstalled(plan.runner as OtherRunner, env, paths.cwd);
    const json = Object.entries(program.files).flatMap(([name, text]) =>
      name.endsWith("json") ? JSON.parse(text) : [],
    );
    this.guard.masker().learn([...secretsIn(program.variables), ...secretsInJson({ json }, "LOGIN")]);
    return program;
  }

  async #start(view: ShellView, onLoggedIn: () => void): Promise<boolean> {
    const parts = this.#parts;
    parts.signal.throwIfAborted();
    const program = this.#findProgram();
    const home = new ProgramHome(parts.spec.paths.runner as { home: string; sessions: string }, program);
    const onDraft = (text: string): void => {
      onLoggedIn();
      parts.onDraft(text);
    };
    try {
      this.#running = new ProgramStart({ ...parts, onDraft }, program, home, view);
      return await this.#running.run();
    } finally {
      this.#running = undefined;
      parts.mailbox.takeBack();
      // Nothing that has the login in its environment may be left when the checks run.
      await Promise.resolve(this.guard.sandbox?.stop()).finally(home.close);
    }
  }
}
