import { join } from "node:path";
import { type CodemodeOutcome, type CodemodeRun, CodemodeSandbox, loadQuickJSWasm } from "@earendil-works/pi-codemode";
import type { Verdict } from "../../core/run/run.ts";
import { clip } from "../../core/text/text.ts";
import { packageRoot } from "../../system/locations.ts";
import { describeError, type Loaded, type Request, readMetas, runScript } from "./dialect.ts";

const MEMORY_MB = 512;
/** The most that a script may compute between two results. */
const CPU_SECONDS = 10;
const MAX_ERROR_CHARS = 100_000;

/** QuickJS in WebAssembly, on a thread of its own. It has no files, network, modules or timers. */
function newSandbox(): CodemodeSandbox {
  const dist = join(packageRoot(), "dist");
  return new CodemodeSandbox({
    wasm: loadQuickJSWasm(join(dist, "quickjs.wasm")),
    workerUrl: join(dist, "isolate.cjs"),
    memoryLimitBytes: MEMORY_MB * 2 ** 20,
    timeoutMs: CPU_SECONDS * 1000,
  });
}

/** For each body, what it returns or why it cannot. */
export async function evaluateMetas(bodies: string[]): Promise<{ meta?: unknown; error?: string }[]> {
  const result = await newSandbox().execute(`return (${readMetas})(${JSON.stringify(bodies)}, ${describeError})`);
  return result.ok ? (result.value as object[]) : bodies.map(() => ({ error: result.error.message }));
}

export interface IsolateListener {
  onRequest(id: number, request: Request): void;
  /** The script has gone as far as it can with one more of the results that it was given. */
  onProgress(): void;
}

export type ScriptEnd = { value: unknown } | { verdict: Verdict };

/** One running script. Given the same results in the same order, at the same times, it makes the same calls. */
export class Isolate {
  readonly ended: Promise<ScriptEnd>;
  readonly #run: CodemodeRun;
  readonly #stop = new AbortController();
  #given = 0;
  #taken = -1;
  #busySince = { at: performance.now(), cpu: process.cpuUsage() };

  constructor(script: Loaded, args: unknown, start: { startedAt: number; seed: number }, listener: IsolateListener) {
    const parsedArgs = args === undefined ? "undefined" : `JSON.parse(${JSON.stringify(JSON.stringify(args))})`;
    this.#run = newSandbox().start(
      `return (${runScript})(host, ${JSON.stringify(script)}, ${parsedArgs}, ${describeError})`,
      {
        ...start,
        globals: [{ name: "host" }],
        signal: this.#stop.signal,
        onCall: ({ id, args: request }) => listener.onRequest(id, Object(request)),
        onIdle: (taken) => {
          this.#taken = taken;
          this.#restartClock();
          listener.onProgress();
        },
      },
    );
    const watchdog = setInterval(() => this.#stopIfSpinning(), 1000);
    this.ended = this.#run.result.then((result) => {
      clearInterval(watchdog);
      if (result.ok) return { value: result.value };
      const error = clip(result.error.message, MAX_ERROR_CHARS).replace(
        "InternalError: out of memory",
        `it needs over ${MEMORY_MB} MB.`,
      );
      return { verdict: { outcome: "failed", endReason: "script-error", error: `The script failed: ${error}` } };
    });
  }

  /** It has used every result that it was given. */
  get isIdle(): boolean {
    return this.#taken === this.#given || this.hasEnded;
  }

  get hasEnded(): boolean {
    return this.#run.finished;
  }

  deliver(id: number, at: number, outcome: CodemodeOutcome): void {
    if (this.isIdle) this.#restartClock();
    this.#run.deliver(++this.#given, at, id, outcome);
  }

  stop(reason = ""): void {
    this.#stop.abort(new Error(reason));
  }

  #restartClock(): void {
    this.#busySince = { at: performance.now(), cpu: process.cpuUsage() };
  }

  /** Both clocks must agree, because the first runs on a busy machine, and the second counts the service's work too. */
  #stopIfSpinning(): void {
    const { at, cpu } = this.#busySince;
    const seconds = Math.min((performance.now() - at) / 1000, process.cpuUsage(cpu).user / 1e6);
    if (!this.isIdle && seconds >= CPU_SECONDS) this.stop(`it computed for ${CPU_SECONDS} seconds without a pause.`);
  }
}
