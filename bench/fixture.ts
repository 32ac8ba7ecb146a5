import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import type { Deputy } from "../src/client/index.ts";
import { type ModelRequest, type Script, startScriptedModel } from "../src/demo/scripted-model.ts";
import { watchMemory } from "./memory.ts";

export const ROOT = join(import.meta.dirname, "..");
export const PI = join(ROOT, "node_modules", ".bin", "pi");
export const DEPUTY = join(ROOT, "dist", "deputy.cjs");
export const ANSWER = "The note says hello.";

/** A worker whose tools failed has not finished. */
export const answerTo = ({ toolResults }: ModelRequest): string =>
  toolResults.every((result) => result.includes("hello")) ? ANSWER : "A tool failed.";

/** Reads a small file twice and answers: three turns. */
export const threeTurns: Script = (request) =>
  request.turn < 2 ? { calls: [["read", { path: "note.txt" }]] } : answerTo(request);

/** The library as it is shipped. */
export function loadLibrary(): Promise<typeof import("../src/client/index.ts")> {
  return import(join(ROOT, "dist", "index.js"));
}

export interface Measurement {
  ms: number;
  megabytes: number;
  finished: number;
}

export const median = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;

/** The middle time, the highest memory and the fewest finished. */
export function summarize(all: Measurement[]): Measurement {
  return {
    ms: median(all.map(({ ms }) => ms)),
    megabytes: Math.max(...all.map(({ megabytes }) => megabytes)),
    finished: Math.min(...all.map(({ finished }) => finished)),
  };
}

export async function repeat(times: number, measure: () => Promise<Measurement>): Promise<Measurement> {
  const all: Measurement[] = [];
  while (all.length < times) all.push(await measure());
  return summarize(all);
}

export interface Fixture {
  home: string;
  agentDir: string;
  project: string;
  env: Record<string, string>;
  deputy: Deputy;
  /** Runs a program to its end, and throws if it fails. */
  execute(command: string, args: string[]): Promise<string>;
  /** `work` gives the output of all its workers. */
  measure(work: () => Promise<string>): Promise<Measurement>;
  stopService(): Promise<unknown>;
  close(): Promise<void>;
}

/** A throwaway home and project with a scripted model, which runs in this process and is not counted. */
export async function createFixture(
  script: Script = threeTurns,
  config: object = {},
  packages: string[] = [],
): Promise<Fixture> {
  const home = mkdtempSync(join(tmpdir(), "deputy-bench-"));
  const agentDir = join(home, ".pi", "agent");
  const project = join(home, "project");
  const model = await startScriptedModel(script);
  for (const folder of [agentDir, project]) mkdirSync(folder, { recursive: true });
  writeFileSync(join(agentDir, "models.json"), JSON.stringify({ providers: { fixture: model.provider(["main"]) } }));
  writeFileSync(
    join(agentDir, "settings.json"),
    JSON.stringify({ defaultProvider: "fixture", defaultModel: "main", packages }),
  );
  writeFileSync(join(agentDir, "deputy.json"), JSON.stringify(config));
  writeFileSync(join(project, "note.txt"), "hello\n");
  const PATH = [dirname(process.execPath), dirname(PI), "/usr/local/bin", "/usr/bin", "/bin"].join(delimiter);
  const env = { HOME: home, PATH, PI_OFFLINE: "1" };

  const execute: Fixture["execute"] = async (command, args) => {
    const child = spawn(command, args, { cwd: project, env, stdio: ["ignore", "pipe", "pipe"] });
    const [output, errors, [status]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "close"),
    ]);
    if (status !== 0) throw new Error(`${command} ${args[0]} exited with ${status}: ${errors}`);
    return output;
  };
  const stopService = (): Promise<string> => execute(DEPUTY, ["service", "stop"]);

  return {
    home,
    agentDir,
    project,
    env,
    deputy: (await loadLibrary()).connect({ cwd: project, env }),
    execute,
    stopService,
    async measure(work) {
      const peak = watchMemory(home);
      const start = performance.now();
      const output = await work().catch((error) => peak().then(() => Promise.reject(error)));
      const ms = performance.now() - start;
      return { ms, megabytes: await peak(), finished: output.split(ANSWER).length - 1 };
    },
    async close() {
      await stopService();
      model.close();
      rmSync(home, { recursive: true, force: true });
    },
  };
}

/** Commits that many source files, each padded to `bytes`. */
export function fillRepository({ project, env }: Fixture, count: number, bytes = 0): string[] {
  const files = Array.from({ length: count }, (_, n) => `src/part${n % 97}/group${n % 13}/file${n}.ts`);
  for (const [n, file] of files.entries()) {
    mkdirSync(dirname(join(project, file)), { recursive: true });
    writeFileSync(join(project, file), `export const answer = ${n + 100};\n`.padEnd(bytes, "// A comment.\n"));
  }
  const git =
    "git init -q && git add -A && git -c user.name=Bench -c user.email=bench@localhost -c gc.auto=0 commit -qm Start";
  execFileSync("sh", ["-c", `${git} && git repack -adq`], { cwd: project, env });
  return files;
}
