import { basename } from "node:path";
import type { Confinement, Territory } from "../core/host-protocol.ts";
import type { GuardSettings } from "../core/plan.ts";
import type { Variables } from "../core/variables.ts";
import type { Execution } from "./command-server.ts";
import { Masker } from "./masker.ts";
import { Policy } from "./policy.ts";
import { Sandbox } from "./sandbox.ts";
import { isEnvFile, type Secret, secretsAround, secretsIn, secretsInEnvFile, withoutSecrets } from "./secrets.ts";

const TAIL_CHARS = 4000;
const TIMED_OUT = 124;
const REFUSED = /Read-only file system|EROFS|Operation not permitted|Device or resource busy/;

export interface GuardOptions {
  run: string;
  territory: Territory;
  settings: GuardSettings;
  confinement: Confinement;
  /** The caller's, secrets and all. */
  env: Variables;
  /** The names that the caller set for this run, which the shell keeps. */
  given: string[];
  /** Secrets known from elsewhere, such as the provider's key. */
  secrets?: Secret[];
  shell?: string;
}

/** One run's policy, secrets and sandbox. Each is made when it is first needed: many workers need none. */
export class Guard {
  readonly #options: GuardOptions;
  readonly #masker = new Masker();
  readonly #startedAt = performance.now();
  #policy: Policy | undefined;
  #sandbox: Sandbox | undefined;
  #knowsEnvironment = false;

  constructor(options: GuardOptions) {
    this.#options = options;
  }

  get policy(): Policy {
    const { territory, settings, env } = this.#options;
    this.#policy ??= new Policy(territory, settings, env, this.#startedAt);
    return this.#policy;
  }

  /** Unset until the first command. */
  get sandbox(): Sandbox | undefined {
    return this.#sandbox;
  }

  /** Knows the secrets as they are on disk now. */
  masker(): Masker {
    const { territory, env, settings, secrets = [] } = this.#options;
    if (!this.#knowsEnvironment) this.#masker.learn([...secretsIn(env, settings.pass), ...secrets]);
    this.#knowsEnvironment = true;
    this.#masker.learn(secretsAround(territory, env));
    return this.#masker;
  }

  /** An env file that lies too deep to have been found is learned when it is opened. */
  noticeFile(path: string): void {
    if (isEnvFile(basename(path))) this.#masker.learn(secretsInEnvFile(path));
  }

  /** Output comes masked, and ends with advice if the sandbox refused something. */
  async run(command: string, { onData, ...execution }: Execution): Promise<number> {
    const { run, confinement, territory, env, settings, secrets = [], shell, given } = this.#options;
    this.#sandbox ??= new Sandbox({
      run,
      confinement,
      policy: this.policy,
      env: withoutSecrets(
        env,
        [...settings.pass, ...given],
        [...secrets, ...secretsAround(territory, env).filter(([name]) => name === "LOGIN")],
      ),
      shell,
    });
    let wasRefused = false;
    let before = "";
    const output = this.masker().stream((text) => {
      wasRefused ||= REFUSED.test(before + text);
      before = (before + text).slice(-40);
      onData(Buffer.from(text));
    });
    try {
      return await this.#sandbox.run(command, { ...execution, onData: output.write });
    } finally {
      output.end();
      if (wasRefused && confinement.kind !== "off") onData(Buffer.from(`\n[${this.policy.advice}]\n`));
    }
  }

  /** For commands of Deputy's own, of whose output only the end matters. */
  async check(
    command: string,
    limit: { timeoutMs: number; signal?: AbortSignal },
    variables: Variables = {},
  ): Promise<{ exitCode: number; tail: string }> {
    let tail = "";
    const onData = (data: Buffer): void => {
      tail = (tail + data).slice(-TAIL_CHARS);
    };
    const timeout = AbortSignal.timeout(limit.timeoutMs);
    const exitCode = await this.run(command, {
      onData,
      variables,
      signal: AbortSignal.any([timeout, ...(limit.signal ? [limit.signal] : [])]),
    });
    return timeout.aborted
      ? { exitCode: TIMED_OUT, tail: `${tail}\n[Ended at its time limit.]` }
      : { exitCode, tail: tail.toWellFormed() };
  }

  async close(): Promise<void> {
    await this.#sandbox?.close();
  }
}
