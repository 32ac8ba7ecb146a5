import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import { dirname, join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import {
  type AttemptSpec,
  type AttemptUpdate,
  type FromHost,
  HOST_REFUSED,
  HOST_VARIABLE,
  type HostHello,
  type ModelAnswer,
  OUTER_VARIABLE,
  type ToHost,
} from "../../core/protocol/host.ts";
import { PendingCalls } from "../../core/protocol/pending-calls.ts";
import type { CatalogueEntry } from "../../core/run/plan.ts";
import { OLDEST_PI } from "../../core/semver.ts";
import { oneLine } from "../../core/text/text.ts";
import { isIncidental, type Variables, WORKER_VARIABLE } from "../../core/variables.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { AwakeTimer } from "../../system/clock.ts";
import { stampOf } from "../../system/files.ts";
import { jsonLineWriter } from "../../system/json-stream.ts";
import { packageRoot, type StatePaths } from "../../system/locations.ts";
import type { HostNeeds } from "./host-needs.ts";

/** A host gets this long to start, because Pi installs missing packages then. */
const START_LIMIT_MS = 120_000;
const EXIT_GRACE_MS = 5000;

/** A busy host reports every two seconds. Its silence is counted in ticks, so that a sleep is not taken for silence. */
const WATCH_TICK_MS = 10_000;
const SILENT_TICKS_TO_KILL = 12;

/**
 * On a machine with plenty of memory, V8 lets a young generation of 128 MB and 200 MB of old garbage gather before its
 * first full collection. These sizes can be set only at the start. `src/host/heap.ts` limits the growth after it.
 */
const HEAP_FLAGS = ["--max-semi-space-size=4", "--initial-old-space-size=48"];

export interface AttemptListener {
  onUpdate(update: AttemptUpdate): void;
  onHostDeath(cause: string): void;
}

/** A host was ended from outside, so trying again on another is likely to work. */
export class HostLost extends DeputyError {}

/** The service's handle on one host process. */
export class Host {
  readonly id = randomBytes(8).toString("hex");
  readonly needs: HostNeeds;
  readonly attempts = new Map<string, AttemptListener>();
  readonly ready: Promise<HostHello>;
  readonly exited: Promise<void>;
  hello: HostHello | undefined;
  saturated = false;
  megabytes = 0;
  stopping = false;

  readonly #child: ChildProcess;
  readonly #hello = Promise.withResolvers<HostHello>();
  readonly #models = new Map<string | undefined, Promise<ModelAnswer>>();
  readonly #asks = new PendingCalls();
  #silentTicks = 0;
  #socket: Socket | undefined;
  #send: (order: ToHost) => void = () => {};
  #stderr = "";

  constructor(paths: StatePaths, needs: HostNeeds) {
    this.needs = needs;
    this.#child = spawnPi(paths, needs, `${this.id}:${paths.hostSocket}`);
    this.#child.stdin?.on("error", () => {});
    this.#child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-4000);
      process.stderr.write(text);
    });

    const startLimit = new AwakeTimer(START_LIMIT_MS, () => {
      this.#hello.reject(new DeputyError(`Pi (${needs.pi}) did not start in two minutes. See ${paths.log}.`));
      this.kill();
    });
    this.ready = this.#hello.promise.finally(() => startLimit.clear());
    this.ready.catch(() => {});

    this.exited = new Promise<string>((resolve) => {
      this.#child.on("error", (error) => resolve(error.message));
      this.#child.on("exit", (code, signal) => {
        // A child of Pi can hold its stderr open, so the last of it gets a moment to arrive and no more.
        const report = (): void => resolve(signal ?? `exit status ${code}`);
        this.#child.on("close", report);
        setTimeout(report, 100);
      });
    }).then((cause) => this.#died(cause));

    const watch = setInterval(() => {
      if (this.attempts.size + this.#asks.size > 0 && ++this.#silentTicks > SILENT_TICKS_TO_KILL) this.kill();
    }, WATCH_TICK_MS);
    void this.exited.then(() => clearInterval(watch));
  }

  get pid(): number {
    return this.hello?.pid ?? this.#child.pid ?? 0;
  }

  attach(socket: Socket, hello: HostHello): void {
    this.#socket = socket;
    this.#send = jsonLineWriter(socket);
    this.hello = hello;
    this.#hello.resolve(hello);
    socket.on("close", () => this.stop());
  }

  receive(message: FromHost): void {
    this.#silentTicks = 0;
    if (message.type === "load") [this.saturated, this.megabytes] = [message.saturated, message.megabytes];
    else if (message.type === "resolved") this.#asks.answer(message.ask, message.answer);
    else if (message.type !== "hello") this.attempts.get(message.run)?.onUpdate(message);
  }

  /** Whether the host would have started the same under another environment. Its `PATH` only led to Pi. */
  suits(env: Variables): boolean {
    const matters = (name: string): boolean => name !== "PATH" && name !== "PI_CODING_AGENT_DIR" && !isIncidental(name);
    const names = this.hello?.consultsAll === false ? this.hello.consulted : Object.keys({ ...env, ...this.needs.env });
    return env === this.needs.env || names.every((name) => env[name] === this.needs.env[name] || !matters(name));
  }

  /** A guard may read the process's folder, so a host that has guards serves only one. */
  servesFolder(folder: string): boolean {
    return !this.hello?.guards.length || folder === this.needs.runFolder;
  }

  isCurrent(): boolean {
    return Object.entries(this.hello?.sources ?? {}).every(([file, stamp]) => stampOf(file) === stamp);
  }

  resolveModel(model: string | undefined): Promise<ModelAnswer> {
    const known = this.#models.get(model);
    if (known) return known;
    const answered = this.#ask<ModelAnswer>({ type: "resolve", model }).then((answer) => {
      // Pi may still be fetching its catalogue, so a miss is asked again next time.
      if ("error" in answer) this.#models.delete(model);
      return answer;
    });
    this.#models.set(model, answered);
    return answered;
  }

  catalogue(): Promise<CatalogueEntry[]> {
    return this.#ask({ type: "catalogue" });
  }

  #ask<Answer>(question: { type: "resolve" | "catalogue"; model?: string }): Promise<Answer> {
    if (this.stopping) return Promise.reject(new HostLost("Pi exited. Try again.", "service"));
    return this.#asks.call((ask) => this.send({ ...question, ask }));
  }

  start(spec: AttemptSpec, listener: AttemptListener): void {
    this.attempts.set(spec.run, listener);
    this.send({ type: "start", spec });
  }

  send(order: ToHost): void {
    this.#send(order);
  }

  /** Pi exits when its input closes. */
  stop(): void {
    if (this.stopping) return;
    this.stopping = true;
    this.#socket?.end();
    this.#child.stdin?.end();
    const escalation = setTimeout(() => this.kill(), EXIT_GRACE_MS);
    void this.exited.then(() => clearTimeout(escalation));
  }

  /** Signals the group, as a wrapper script may stand in front of Pi. Once the child is reaped its id may be another's. */
  kill(): void {
    this.stopping = true;
    const { pid, exitCode, signalCode } = this.#child;
    if (pid !== undefined && exitCode === null && signalCode === null) process.kill(-pid, "SIGKILL");
  }

  #died(cause: string): void {
    this.stopping = true;
    this.#socket?.destroy();
    const complaint = /^\s*(?:\w*Error|FATAL ERROR): (.*)/m.exec(this.#stderr)?.[1] ?? this.#stderr;
    const said = complaint.trim() === "" ? "" : `: ${oneLine(complaint, 300)}`;
    const advice = /unknown option/i.test(complaint)
      ? `Deputy needs Pi ${OLDEST_PI} or newer. Run "pi update".`
      : "Check that it runs by itself.";
    const failure =
      cause === `exit status ${HOST_REFUSED}`
        ? `Deputy cannot use ${this.needs.pi}. ${this.#stderr.trim().split("\n").at(-1)}`
        : `Pi (${this.needs.pi}) did not start (${cause})${said.replace(/\.$/, "")}. ${advice}`;
    this.#hello.reject(/^SIG(KILL|TERM)$/.test(cause) ? new HostLost(failure) : new DeputyError(failure));
    this.#asks.close(new HostLost(`Pi exited (${cause}). Try again.`, "service"));
    for (const listener of [...this.attempts.values()]) listener.onHostDeath(cause);
  }
}

function spawnPi(paths: StatePaths, needs: HostNeeds, address: string): ChildProcess {
  const args = [
    ...["--mode", "rpc", "--no-session", "--no-mcp", "--no-skills", "--no-prompt-templates", "--no-context-files"],
    ...[needs.trusted ? "--approve" : "--no-approve", "--extension", join(packageRoot(), "dist", "host.ts")],
  ];
  // A script runs on the service's Node: the one on the caller's PATH may be too old, or not there at all.
  const file = realPathOf(needs.pi);
  const [command, ...before] = /\.[cm]?js$/.test(file) ? [process.execPath, ...HEAP_FLAGS, file] : [needs.pi];
  return spawn(command, [...before, ...args], {
    cwd: needs.cwd,
    env: {
      ...needs.env,
      // Idle extensions work in the state folder, which may lie in a repository of dotfiles.
      GIT_CEILING_DIRECTORIES: [needs.env.GIT_CEILING_DIRECTORIES ?? [], dirname(paths.state)].flat().join(":"),
      PI_CODING_AGENT_DIR: paths.agentDir,
      [HOST_VARIABLE]: address,
      [OUTER_VARIABLE]: JSON.stringify(needs.outerFolders),
      [WORKER_VARIABLE]: "host",
    },
    stdio: ["pipe", "ignore", "pipe"],
    detached: true,
  });
}
