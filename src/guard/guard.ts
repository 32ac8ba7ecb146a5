import { existsSync } from "node:fs";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isWithin, movePaths } from "../core/paths.ts";
import type { SandboxCall } from "../core/protocol/host.ts";
import { type AskWorkspace, confines, type RunPaths, type ShellView } from "../core/protocol/workspace.ts";
import type { GuardSettings } from "../core/run/plan.ts";
import { isIncidental, type Variables } from "../core/variables.ts";
import { AwakeTimer } from "../system/clock.ts";
import { describeSandbox, limitsOf, Refusals } from "./policy/advice.ts";
import { Policy } from "./policy/policy.ts";
import { isBuildServer } from "./sandbox/build-servers.ts";
import type { Execution } from "./sandbox/command-server.ts";
import { withoutPrompts } from "./sandbox/no-prompts.ts";
import { Sandbox } from "./sandbox/sandbox.ts";
import { MaskedFiles } from "./secrets/masked-files.ts";
import { Masker } from "./secrets/masker.ts";
import { isSecretFile, secretFilesNamedBy } from "./secrets/secret-files.ts";
import { type Secret, secretsIn, secretsInFile, secretsOnDisk, withoutSecrets } from "./secrets/secrets.ts";

const TAIL_CHARS = 4000;
const TIMED_OUT = 124;
const LAST_SCAN_MS = 2000;

interface GuardedExecution extends Execution {
  /** With this, the middle of a long output is left out, which saves the time of masking it. */
  onSkipped?(bytes: number): void;
  /** Called whenever the command prints. Output is masked in large pieces, and `flush` passes on what is held back. */
  onPrinted?(flush: () => void): void;
}

export interface GuardOptions {
  run: string;
  paths: RunPaths;
  settings: GuardSettings;
  workspace: AskWorkspace;
  /** The caller's, secrets and all. */
  env: Variables;
  /** The names that the caller set for this run, which the shell keeps. */
  given: string[];
  /** Secrets known from elsewhere, such as the provider's key. */
  secrets?: Secret[];
  /** One that remembers the masks of earlier attempts. */
  masker?: Masker;
  shell?: string;
  /** Shell code that Pi puts before each of the worker's commands. */
  commandPrefix?: string;
  /** Tells the caller. */
  warn?(text: string): void;
}

/** One run's policy, secrets and sandbox. Each is made when it is first needed: many workers need none. */
export class Guard {
  readonly #options: GuardOptions;
  readonly #masker: Masker;
  readonly #startedAt = performance.now();
  #policy: Policy | undefined;
  #sandbox: Sandbox | undefined;
  #shellEnv: Variables | undefined;
  #directWork = Promise.resolve();
  #maskedFiles: MaskedFiles | undefined;
  /** What the worker is told after its next command. */
  readonly #notices: string[] = [];
  #working = 0;
  #hasJobs = false;
  #isOffline = false;
  readonly #limitsMet = new Set<string>();
  #knowsEnvironment = false;
  readonly workspace: AskWorkspace;

  constructor(options: GuardOptions) {
    this.#options = options;
    this.#masker = options.masker ?? new Masker();
    this.workspace = options.workspace;
  }

  get policy(): Policy {
    const { paths, settings, env } = this.#options;
    this.#policy ??= new Policy(paths, settings, env, this.#startedAt);
    return this.#policy;
  }

  get maskedFiles(): MaskedFiles {
    this.#maskedFiles ??= new MaskedFiles(
      this.policy,
      () => this.masker(),
      (text) => {
        this.#notices.push(text);
        this.#options.warn?.(text);
      },
    );
    return this.#maskedFiles;
  }

  /** Unset until something has needed it. */
  get sandbox(): Sandbox | undefined {
    return this.#sandbox;
  }

  /** Knows the secrets as they are on disk now. */
  masker(): Masker {
    const { paths, env, settings, secrets = [] } = this.#options;
    if (!this.#knowsEnvironment) this.#masker.learn([...secretsIn(env, settings.pass), ...secrets]);
    this.#knowsEnvironment = true;
    this.#masker.learn(secretsOnDisk(paths, env));
    return this.#masker;
  }

  /** Learns the values of a secret file that the search has not found, such as one in another project. */
  noticeFile(path: string): void {
    if (isSecretFile(basename(path))) this.#masker.learn(secretsInFile(path));
  }

  /** Learns the secret files that a command names. Returns a function that does the same for its output. */
  noticeFilesNamedBy(command: string): (output: string) => void {
    const filesIn = secretFilesNamedBy(command, this.#options.paths.cwd, this.#options.env);
    return (output) => {
      for (const path of filesIn(output))
        if (existsSync(path) && this.policy.grantFor(path) !== "hidden") this.noticeFile(path);
    };
  }

  get briefing(): string {
    const { env, settings, given } = this.#options;
    const kept = withoutSecrets(env, [...settings.pass, ...given], []);
    const withheld = Object.keys(env).filter((name) => !(name in kept) && !isIncidental(name));
    return describeSandbox({ policy: this.policy, env, withheld });
  }

  /** The workspace is not made ready for the shell until this work, which goes round the sandbox, has ended. */
  beforeShell<T>(work: Promise<T>): Promise<T> {
    this.#directWork = Promise.allSettled([this.#directWork, work]).then(() => {});
    return work;
  }

  async shellView(call: "view" | "command" = "view"): Promise<ShellView> {
    await this.#directWork;
    return { ...this.maskedFiles.addTo(await this.workspace(call)), isOffline: this.#isOffline };
  }

  /** For a command or a tool of an extension. Gives what is to be called at its end, after which changes are the user's again. */
  beginWork(): () => Promise<string | undefined> {
    this.#working++;
    return async () => {
      const { kind } = this.#options.paths;
      this.#working--;
      this.#maskedFiles?.writeBack();
      for (const path of this.#maskedFiles?.movedPaths() ?? [])
        await this.workspace("view", path).then((view) => this.maskedFiles.addTo(view), console.error);
      if (this.#working > 0 || kind === "reader" || kind === "worktree") return undefined;
      const jobs = (await this.#sandbox?.leftovers()) ?? [];
      if (this.#working > 0) return undefined;
      this.#hasJobs = jobs.some(({ command }) => !isBuildServer(command));
      return await this.workspace(this.#hasJobs ? "background" : "idle").catch(() => undefined);
    };
  }

  /** Has the next commands run without the network, or with it again. False if that is impossible, or would end the worker's jobs. */
  async setOffline(isOffline: boolean): Promise<boolean> {
    const sandbox = this.openSandbox();
    const isConfined = (await this.shellView()).confinement.kind === "bubblewrap";
    if (isOffline && (!isConfined || (await sandbox.leftovers()).length > 0)) return false;
    await sandbox.stop();
    this.#isOffline = isOffline;
    return true;
  }

  openSandbox(): Sandbox {
    const { run, paths, env, settings, secrets = [], shell, given } = this.#options;
    const logins = (): Secret[] => [...secrets, ...secretsOnDisk(paths, env).filter(([name]) => name === "LOGIN")];
    this.#shellEnv ??= withoutSecrets(env, [...settings.pass, ...given], logins());
    this.#sandbox ??= new Sandbox({
      run,
      policy: this.policy,
      env: withoutPrompts(this.#shellEnv, given),
      shell,
      beforeStop: () => this.#beforeJobsEnd(),
      afterStop: () => this.#maskedFiles?.writeBack(),
    });
    return this.#sandbox;
  }

  /** Has the workspace scanned while the jobs exist, because only then can it see whether they have run. */
  async #beforeJobsEnd(): Promise<void> {
    if (!this.#hasJobs || this.#working > 0) return;
    this.#hasJobs = false;
    const scanned = this.workspace("background").catch(() => undefined);
    await Promise.race([scanned, sleep(LAST_SCAN_MS, undefined, { ref: false })]);
  }

  /** Waits for a command as the worker's own work. What the worker must be told afterwards goes to `onData`. */
  attend<T>(wait: () => Promise<T>, onData: Execution["onData"]): Promise<T> {
    const endWork = this.beginWork();
    return wait().finally(async () => {
      const notice = [(await endWork()) ?? [], this.#notices.splice(0)].flat().join(" ");
      if (notice) onData(Buffer.from(`\n[${notice}]\n`));
    });
  }

  /** Call it within `attend`. Output comes masked, and ends with advice if the sandbox refused something. */
  async run(command: string, { onData, onSkipped, onPrinted, ...execution }: GuardedExecution): Promise<number> {
    const { env } = this.#options;
    const sandbox = this.openSandbox();
    const view = await this.shellView("command");
    const refusals = new Refusals();
    const output = this.masker().stream(
      (text) => {
        refusals.read(text);
        onData(Buffer.from(text));
      },
      { preview: this.noticeFilesNamedBy(command), skip: onSkipped },
    );
    // The worker and the user name the checkout. In a here-document that may be text for a file, and stays.
    const { relocated } = view;
    const { root, live } = this.policy.paths;
    const staysAsItIs =
      !relocated || command.includes("<<") || live.some((path) => isWithin(root, path) && command.includes(path));
    const moved = staysAsItIs ? command : movePaths(command, root, relocated);
    const write = (data: Buffer): void => {
      output.write(data);
      onPrinted?.(output.flush);
    };
    const status = await sandbox.run(view, moved, { ...execution, onData: write }).finally(output.end);
    const withheld = Object.keys(env).filter((name) => !(name in (this.#shellEnv ?? env)));
    const advice = refusals.adviceFor(command, status !== 0, { policy: this.policy, env, withheld, view });
    for (const limit of advice.length > 0 ? limitsOf({ policy: this.policy, view }) : []) {
      if (this.#limitsMet.has(limit) || !advice.join().includes(limit)) continue;
      this.#limitsMet.add(limit);
      this.#options.warn?.(limit);
    }
    if (advice.length > 0 && confines(view.confinement))
      onData(Buffer.from(`\n[${[view.notice ?? [], advice].flat().join(" ")}]\n`));
    return status;
  }

  /** For the user's own commands, which get the real secret files. Only the end of their output matters. */
  async check(
    command: string,
    limit: { timeoutMs: number; signal?: AbortSignal },
    variables: Variables = {},
  ): Promise<{ exitCode: number; tail: string }> {
    let tail = "";
    const onData = (data: Buffer): void => {
      tail = (tail + data).slice(-TAIL_CHARS);
    };
    const overdue = new AbortController();
    const timer = new AwakeTimer(limit.timeoutMs, () => overdue.abort());
    this.maskedFiles.showsReal = true;
    const signal = AbortSignal.any([overdue.signal, ...(limit.signal ? [limit.signal] : [])]);
    const text = [this.#options.commandPrefix ?? [], command].flat().join("\n");
    const run = (): Promise<number> => this.run(text, { onData, onSkipped() {}, variables, signal });
    const exitCode = await this.attend(run, onData).finally(() => {
      timer.clear();
      this.maskedFiles.maskAgain();
    });
    return overdue.signal.aborted
      ? { exitCode: TIMED_OUT, tail: `${tail}\n[Ended at its time limit.]` }
      : { exitCode, tail: tail.toWellFormed() };
  }

  /** Carries out a call of the service's verification. */
  async serve({ name, args }: SandboxCall, limit: { timeoutMs: number; signal: AbortSignal }): Promise<unknown> {
    if (name === "stop") return await this.#sandbox?.stop();
    return name === "setOffline" ? await this.setOffline(...args) : await this.check(...args, limit);
  }

  async close(): Promise<void> {
    await this.#sandbox?.close();
    this.#maskedFiles?.close();
  }
}
