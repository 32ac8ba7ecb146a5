import { Agent, type IncomingMessage, request } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, DeputyError, messageOf } from "../core/errors.ts";
import {
  type Caller,
  type Method,
  type Params,
  type Refusal,
  type Result,
  STATUS_ASK_AGAIN,
} from "../core/protocol/api.ts";
import { WORKER_VARIABLE } from "../core/variables.ts";
import { readSmallFile } from "../system/files.ts";
import { launchService } from "../system/launch.ts";
import { openStatePaths, type StatePaths } from "../system/locations.ts";
import { currentRelease, type Release } from "../system/release.ts";

const NOT_LISTENING = ["ENOENT", "ECONNREFUSED"];
const CONNECTION_LOST = ["ECONNRESET", "EPIPE", "EAGAIN", "ENOTCONN"];
/** How long a service may stay out of reach, which covers a handover that waits for running commands. */
const RECONNECT_TIMEOUT_MS = 30_000;

export class ServiceNotRunningError extends DeputyError {
  constructor() {
    super("The service is not running.", "service");
  }
}

interface SendOptions {
  signal?: AbortSignal;
  /** What to return where no service runs, instead of starting one. */
  ifNotRunning?: unknown;
}

/** Talks to the service of one agent folder. It starts the service if needed, and retries across restarts. */
export class Transport {
  readonly #agentDir: string;
  readonly #caller: Caller;
  readonly #startsService: boolean;
  readonly #agent = new Agent({ keepAlive: true });
  #target: { paths: StatePaths; release: Release } | undefined;
  #launching: Promise<void> | undefined;

  constructor(agentDir: string, caller: Caller, startsService: boolean) {
    this.#startsService = startsService;
    this.#agentDir = agentDir;
    this.#caller = caller;
  }

  /** `params` may be a function, for a value that changes between tries. */
  call<M extends Method>(
    method: M,
    params: Params<M> | (() => Params<M>),
    options: SendOptions = {},
  ): Promise<Result<M>> {
    const read = (response: IncomingMessage): Promise<Result<M>> => json(response) as Promise<Result<M>>;
    return this.send(method, typeof params === "function" ? (params as () => object) : () => params, read, options);
  }

  async send<T>(
    method: string,
    params: () => object,
    read: (response: IncomingMessage) => Promise<T>,
    options: SendOptions,
  ): Promise<T> {
    if (this.#caller.env[WORKER_VARIABLE]) {
      throw new DeputyError("A worker cannot delegate or control runs. Do the task yourself.");
    }
    let failingSince = 0;
    let lastFailure = -Infinity;
    for (let pause = 1; ; pause = Math.min(pause * 2, 100)) {
      let cause: string;
      try {
        const response = await this.#post(method, params(), options.signal);
        if (response.statusCode === 200) return await read(response);
        const { error, kind } = (await json(response)) as Refusal;
        if (response.statusCode !== STATUS_ASK_AGAIN) throw new DeputyError(error, kind);
        cause = "it is stopping";
      } catch (error) {
        options.signal?.throwIfAborted();
        const code = codeOf(error) ?? "";
        if (NOT_LISTENING.includes(code)) {
          if ("ifNotRunning" in options) return options.ifNotRunning as T;
          if (!this.#startsService) throw new ServiceNotRunningError();
          await this.#launch();
        } else if (!CONNECTION_LOST.includes(code)) {
          throw error instanceof DeputyError
            ? error
            : new DeputyError(`Cannot reach the service: ${messageOf(error)}`, "service");
        }
        cause = code;
      }

      // A call that stayed connected for a while before it broke starts a new timeout.
      if (performance.now() - lastFailure > 5000) failingSince = performance.now();
      lastFailure = performance.now();
      if (lastFailure - failingSince > RECONNECT_TIMEOUT_MS) {
        throw new DeputyError(`Cannot reach the service (${cause}). See ${this.#locate().paths.log}.`, "service");
      }
      await sleep(pause);
    }
  }

  #locate(): { paths: StatePaths; release: Release } {
    this.#target ??= { paths: openStatePaths(this.#agentDir), release: currentRelease() };
    return this.#target;
  }

  #post(method: string, params: object, signal: AbortSignal | undefined): Promise<IncomingMessage> {
    const { paths, release } = this.#locate();
    const token = readSmallFile(paths.token);
    return new Promise((resolve, reject) => {
      request(
        { socketPath: paths.serviceSocket, path: `/${method}`, method: "POST", agent: this.#agent, signal },
        resolve,
      )
        .on("error", reject)
        .end(JSON.stringify({ caller: this.#caller, release, token, params }));
    });
  }

  #launch(): Promise<void> {
    this.#target = undefined;
    const { paths, release } = this.#locate();
    this.#launching ??= launchService(release, paths).finally(() => {
      this.#launching = undefined;
    });
    return this.#launching;
  }
}
