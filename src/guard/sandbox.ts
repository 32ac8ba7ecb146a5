import { delimiter, join } from "node:path";
import type { Confinement } from "../core/host-protocol.ts";
import { findProgram, USUAL_PATH } from "../core/programs.ts";
import type { RunProcess } from "../core/run.ts";
import { type Variables, WORKER_VARIABLE } from "../core/variables.ts";
import { CommandServer, type Execution } from "./command-server.ts";
import { launcherOf, ulimitsOf } from "./confinement.ts";
import type { Policy } from "./policy.ts";
import { endProcessesOf, processesOf } from "./processes.ts";

/** A file or socket can vanish between being listed and being mounted. */
const TRIES_TO_START = 3;
/** The namespace's init, and the server. */
const OWN_PROCESSES = 2;

export interface SandboxOptions {
  run: string;
  confinement: Confinement;
  policy: Policy;
  /** Already without its secrets. */
  env: Variables;
  shell?: string;
}

/** A run's one sandbox. It starts with the first command, and again if a command manages to end it. */
export class Sandbox {
  readonly #options: SandboxOptions;
  readonly #hasNamespace: boolean;
  #server: Promise<CommandServer> | undefined;
  #running = 0;
  #isOutdated = false;
  #isClosed = false;

  constructor(options: SandboxOptions) {
    this.#options = options;
    this.#hasNamespace = options.confinement.kind === "bubblewrap";
  }

  /** Gives the exit status. Aborting ends the command and its process group. */
  async run(command: string, { variables, ...execution }: Execution): Promise<number> {
    const isAlone = this.#running++ === 0;
    try {
      this.#server = this.#usableServer(this.#server, isAlone);
      const marked = { ...variables, [WORKER_VARIABLE]: this.#options.run };
      return await (await this.#server).run(command, { ...execution, variables: marked }, !this.#hasNamespace);
    } finally {
      this.#running--;
    }
  }

  /** A new file has come into the scope. The next sandbox lets commands write it. */
  outdate(): void {
    this.#isOutdated = true;
  }

  /** What commands have left running. */
  async leftovers(): Promise<RunProcess[]> {
    return await this.#leftoversIn(await this.#server?.catch(() => undefined));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    const server = await this.#server?.catch(() => undefined);
    await server?.close(this.#hasNamespace);
    if (server && !this.#hasNamespace) await endProcessesOf(this.#options.run);
  }

  async #leftoversIn(server: CommandServer | undefined): Promise<RunProcess[]> {
    if (!server?.isAlive) return [];
    // Looking at every process of the machine takes milliseconds, and asking the namespace almost none.
    if (this.#hasNamespace && (await server.countProcesses().catch(() => 0)) <= OWN_PROCESSES) return [];
    const { run } = this.#options;
    return processesOf(new Set([run])).get(run) ?? [];
  }

  async #usableServer(current: Promise<CommandServer> | undefined, isAlone: boolean): Promise<CommandServer> {
    const server = await current?.catch(() => undefined);
    const canRenew = this.#isOutdated && isAlone && (await this.#leftoversIn(server)).length === 0;
    if (server?.isAlive && !canRenew) return server;
    await server?.close(this.#hasNamespace);
    this.#isOutdated = false;
    for (let tries = 1; ; tries++) {
      if (this.#isClosed) throw new Error("The run has ended.");
      try {
        const fresh = this.#start();
        await fresh.ready;
        return fresh;
      } catch (error) {
        if (tries === TRIES_TO_START) throw error;
      }
    }
  }

  #start(): CommandServer {
    const { confinement, policy, env, shell } = this.#options;
    const { cwd, scratch, agentDir } = policy.territory;
    const bash = findProgram("bash", [env.PATH, USUAL_PATH].join(delimiter), cwd);
    if (!bash) throw new Error("There is no bash on the PATH.");
    policy.createFolders(env);
    const { memoryMb, processes } = ulimitsOf(confinement, policy.settings);
    return new CommandServer({
      launcher: launcherOf(confinement, policy),
      scratch,
      cwd,
      bash,
      shell: shell ?? bash,
      prelude: [memoryMb && `ulimit -d ${memoryMb * 1024}`, processes && `ulimit -u ${processes}`]
        .filter(Boolean)
        .join(";"),
      env: {
        ...env,
        // Where Pi keeps the rg and fd that it downloads.
        PATH: [join(agentDir, "bin"), env.PATH ?? USUAL_PATH].join(delimiter),
        ...Object.fromEntries(["TMPDIR", "TMP", "TEMP"].map((name) => [name, policy.temp])),
        // The signing keys are out of reach, and a commit should not fail for that.
        GIT_CONFIG_PARAMETERS: [
          env.GIT_CONFIG_PARAMETERS,
          "'commit.gpgsign=false' 'tag.gpgsign=false' 'gc.auto=0' 'maintenance.auto=false'",
        ]
          .filter(Boolean)
          .join(" "),
      },
    });
  }
}
