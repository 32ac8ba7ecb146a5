import { existsSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { delimiter, join, relative } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../core/errors.ts";
import { DEADLINE_FILE, type ShellView } from "../../core/protocol/workspace.ts";
import type { RunProcess } from "../../core/run/run.ts";
import { type Variables, WORKER_VARIABLE } from "../../core/variables.ts";
import { tryOr } from "../../system/files.ts";
import { withLock } from "../../system/locks.ts";
import { findProgram, USUAL_PATH } from "../../system/programs.ts";
import type { Policy } from "../policy/policy.ts";
import type { Launcher } from "./bubblewrap.ts";
import { ownServerVariables } from "./build-servers.ts";
import { CommandServer, type Execution } from "./command-server.ts";
import { launcherOf, ulimitsOf } from "./confinement.ts";
import { NO_PROMPT_GIT_SETTINGS } from "./no-prompts.ts";
import { endProcessesOf, processesOf } from "./processes.ts";

/** Starting is retried because a file or socket can vanish between being listed and being mounted. */
const TRIES_TO_START = 3;
/** A sandbox that is slow to start holds up the next for no longer than this. */
const LONGEST_TURN_MS = 50;
/** An idle sandbox holds two processes: the namespace's init and the command server. */
const OWN_PROCESSES = 2;
/** How often overlays are refreshed during a command, so that it sees files that appear in the checkout. */
const REFRESH_MS = 1000;
/** The deadline of a running sandbox is renewed this often. It lies further ahead, in case the host is busy. */
const DEADLINE = { renewalMs: 1000, aheadMs: 3000 };

/** The signing keys are out of reach, and a commit should not fail for that. */
const GIT_SETTINGS = ["commit.gpgsign=false", "tag.gpgsign=false", "gc.auto=0", "maintenance.auto=false"];
/** In place, git's config and `info` folders are read-only, so git must not try to write an upstream or a cache there. */
const GIT_SETTINGS_IN_PLACE = [
  "branch.autoSetupMerge=false",
  "gc.writeCommitGraph=false",
  "fetch.writeCommitGraph=false",
  "repack.updateServerInfo=false",
  // The branches of runs are read-only too, and git gc would fail to lock them.
  "gc.packRefs=false",
  "gc.reflogExpire=never",
  "gc.reflogExpireUnreachable=never",
];

interface SandboxOptions {
  run: string;
  policy: Policy;
  /** Already without its secrets. */
  env: Variables;
  shell?: string;
  /** Called before `stop` ends the sandbox's processes. */
  beforeStop?(): Promise<unknown>;
  /** Called when they have ended. What it writes still counts as the run's. */
  afterStop?(): void;
}

interface RunningServer {
  server: CommandServer;
  view: ShellView;
}

const hasNamespace = ({ confinement }: ShellView): boolean => confinement.kind === "bubblewrap";
const canRefresh = ({ overlay }: ShellView): boolean => overlay?.method.kind === "mount";

let starts = 0;

/**
 * Starting a sandbox blocks this thread and then keeps a core busy. Starts take turns and leave one core free, so that
 * a burst of them does not hold up other workers' model requests.
 */
function inTurn<T>(start: () => Promise<T>): Promise<T> {
  const lane = starts++ % Math.max(1, availableParallelism() - 1);
  return new Promise((resolve) => {
    void withLock(`sandbox start ${lane}`, () => {
      const started = start();
      resolve(started);
      return Promise.race([started.catch(() => {}), sleep(LONGEST_TURN_MS, undefined, { ref: false })]);
    });
  });
}

/** A run's one sandbox. It starts with the first command, and again if its view has changed or a command has ended it. */
export class Sandbox {
  static readonly #open = new Set<Sandbox>();
  /** Why it could not start, if that has happened. */
  failure: string | undefined;
  readonly #options: SandboxOptions;
  #started: Promise<RunningServer | undefined> = Promise.resolve(undefined);
  #users = 0;
  #isClosed = false;
  #renewal: NodeJS.Timeout | undefined;

  constructor(options: SandboxOptions) {
    this.#options = options;
    Sandbox.#open.add(this);
  }

  /** For a host that is about to exit. */
  static async killAll(): Promise<void> {
    for (const sandbox of Sandbox.#open) sandbox.#isClosed = true;
    await Promise.allSettled([...Sandbox.#open].map((sandbox) => sandbox.#kill()));
  }

  /** Returns the exit status. Aborting kills the command's process group. */
  run(view: ShellView, command: string, { variables, ...execution }: Execution): Promise<number> {
    return this.use(view, async (server) => {
      const marked = { ...variables, [WORKER_VARIABLE]: this.#options.run };
      const refreshing = setInterval(() => server.refresh().catch(() => {}), REFRESH_MS);
      return await server.run(command, { ...execution, variables: marked }, !hasNamespace(view)).finally(() => {
        clearInterval(refreshing);
        // The deadline may have passed while the machine was asleep.
        if (this.#renewal) this.#renewDeadline(view);
      });
    });
  }

  /** Calls `work` with a server that shows the checkout's current files, and keeps that server until it ends. */
  async use<T>(view: ShellView, work: (server: CommandServer) => Promise<T>): Promise<T> {
    const isAlone = this.#users === 0;
    this.#users++;
    try {
      const usable = this.#started.then((started) => this.#ensureServer(started, view, isAlone));
      this.#started = usable.catch((error) => {
        this.failure = messageOf(error);
        return undefined;
      });
      return await work((await usable).server);
    } finally {
      this.#users--;
    }
  }

  /** What commands have left running. */
  async leftovers(): Promise<RunProcess[]> {
    return await this.#leftoversIn(await this.#started);
  }

  /** Kills every process in the sandbox. The next command starts a new one. */
  async stop(): Promise<void> {
    await this.#options.beforeStop?.();
    await this.#kill();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.stop().finally(() => Sandbox.#open.delete(this));
  }

  async #kill(): Promise<void> {
    const started = await this.#started;
    clearInterval(this.#renewal);
    this.#renewal = undefined;
    if (!started) return;
    await started.server.close(hasNamespace(started.view));
    if (!hasNamespace(started.view)) await endProcessesOf(this.#options.run);
    this.#options.afterStop?.();
    this.#setDeadline(Date.now());
  }

  /** After a crash, the deadline tells the run's changes from the user's later ones. Only a sandbox on Linux dies with its host. */
  #renewDeadline(view: ShellView): void {
    const diesWithHost = hasNamespace(view) || view.confinement.kind === "landlock";
    const renew = (): void => this.#setDeadline(diesWithHost ? Date.now() + DEADLINE.aheadMs : Infinity);
    clearInterval(this.#renewal);
    renew();
    this.#renewal = setInterval(renew, DEADLINE.renewalMs).unref();
  }

  #setDeadline(time: number): void {
    const { kind, scratch } = this.#options.policy.paths;
    if (kind === "in-place") tryOr(undefined, () => writeFileSync(join(scratch, DEADLINE_FILE), String(time)));
  }

  async #leftoversIn(started: RunningServer | undefined): Promise<RunProcess[]> {
    if (!started?.server.isAlive) return [];
    // Count the namespace's processes first, which is far quicker than scanning the machine's.
    if (hasNamespace(started.view) && (await started.server.countProcesses().catch(() => 0)) <= OWN_PROCESSES)
      return [];
    const { run } = this.#options;
    return processesOf(new Set([run])).get(run) ?? [];
  }

  async #ensureServer(started: RunningServer | undefined, view: ShellView, isAlone: boolean): Promise<RunningServer> {
    if (started?.server.isAlive) {
      const isOutdated = (view.overlay && !canRefresh(view)) || JSON.stringify(view) !== JSON.stringify(started.view);
      const staysUp = !isOutdated || !isAlone || (await this.#leftoversIn(started)).length > 0;
      if (staysUp) await started.server.refresh().catch(() => {});
      if (staysUp && started.server.isAlive) return started;
      await started.server.close(hasNamespace(started.view));
    }
    const countMounts = (): number => view.mounts.filter(({ path }) => existsSync(path)).length;
    for (let tries = 1; ; ) {
      const mountsBefore = countMounts();
      try {
        return await inTurn(async () => {
          if (this.#isClosed) throw new Error("The run has ended.");
          this.#options.policy.createFolders();
          this.#renewDeadline(view);
          const launcher = launcherOf(view, this.#options.policy, this.#options.run);
          const server = this.#start(view, launcher);
          await server.ready.finally(launcher.onStarted);
          return { server, view };
        });
      } catch (error) {
        if (this.#isClosed) throw error;
        // In a busy /tmp, folders vanish all the time. A try that lost one does not count, as the next leaves it out.
        if (countMounts() >= mountsBefore && tries++ === TRIES_TO_START) throw error;
      }
    }
  }

  #start(view: ShellView, { command: launcher, envFor = (env) => env }: Launcher): CommandServer {
    if (view.confinement.kind === "unavailable") throw new Error(view.confinement.cause);
    const { policy, shell } = this.#options;
    const env = { ...this.#options.env, ...view.variables };
    const { cwd, root, scratch, agentDir, kind } = policy.paths;
    const bash = findProgram("bash", [this.#options.env.PATH, USUAL_PATH].join(delimiter), cwd);
    if (!bash) throw new Error("There is no bash on the PATH.");
    const { memoryMb, processes } = ulimitsOf(view.confinement, policy.settings);
    const gitSettings = [
      ...GIT_SETTINGS,
      ...NO_PROMPT_GIT_SETTINGS,
      ...(kind === "in-place" && policy.settings.sandbox ? GIT_SETTINGS_IN_PLACE : []),
    ];
    return new CommandServer({
      launcher,
      hasNamespace: hasNamespace(view),
      canRefresh: canRefresh(view),
      scratch,
      cwd: view.relocated ? join(view.relocated, relative(root, cwd)) : cwd,
      bash,
      shell: shell ?? bash,
      prelude: [memoryMb && `ulimit -d ${memoryMb * 1024}`, processes && `ulimit -u ${processes}`]
        .filter(Boolean)
        .join(";"),
      env: envFor({
        ...env,
        ...(policy.settings.sandbox && ownServerVariables(env, policy.temp)),
        // Pi downloads rg and fd into its own bin folder.
        PATH: [join(agentDir, "bin"), env.PATH ?? USUAL_PATH].join(delimiter),
        ...Object.fromEntries(["TMPDIR", "TMP", "TEMP"].map((name) => [name, policy.temp])),
        // A package's folder can be on another mount than the top of its repository.
        GIT_DISCOVERY_ACROSS_FILESYSTEM: "1",
        GIT_CONFIG_PARAMETERS: [env.GIT_CONFIG_PARAMETERS, ...gitSettings.map((setting) => `'${setting}'`)]
          .filter(Boolean)
          .join(" "),
      }),
    });
  }
}
