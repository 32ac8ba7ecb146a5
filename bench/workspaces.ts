// Races a ready worktree against `git worktree add` and a copy of the dependencies, and fails if a target is missed.
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import type { ModelReply, ModelRequest } from "../src/demo/scripted-model.ts";
import { createFixture, fillRepository, median, ROOT } from "./fixture.ts";

const SIZES = [1000, 10_000, 50_000];
const ROUNDS = 7;
const FILE_BYTES = 3000;
const PROOF = "node_modules/vitest/package.json";

let onReady = async (): Promise<void> => {};

/** A workspace is ready when the model has the output of a command that reads a dependency. */
async function script({ turn, toolResults }: ModelRequest): Promise<ModelReply> {
  if (turn === 0) return { calls: [["bash", { command: `grep -c vitest ${PROOF} && echo changed >> note.txt` }]] };
  await onReady();
  return /^\d+\n$/.test(toolResults[0] ?? "")
    ? "Ready."
    : { status: 400, body: { error: { message: toolResults[0] } } };
}

async function measure(size: number): Promise<{ speed: number; disk: number }> {
  const fixture = await createFixture(script);
  const sh = (command: string): Promise<string> => fixture.execute("sh", ["-ec", command]);
  const megabytesIn = async (folder: string): Promise<number> =>
    Number.parseInt(await sh(`du -sk '${folder}'`), 10) / 1024;
  const { deputy } = fixture;
  await sh("echo node_modules > .gitignore");
  const files = fillRepository(fixture, size, FILE_BYTES);
  await sh(`cp -a '${ROOT}/node_modules' .`);

  const timeRun = async (settings: object, whenReady = async (): Promise<void> => {}): Promise<number[]> => {
    appendFileSync(join(fixture.project, files[Math.floor(Math.random() * size)] ?? ""), "// edited\n");
    const start = performance.now();
    let ready = 0;
    onReady = () => {
      ready = performance.now() - start;
      return whenReady();
    };
    const run = await deputy.run({ task: "t", ...settings });
    if (run.state !== "ended" || run.outcome !== "done" || run.changed?.length !== Number(!("agent" in settings)))
      throw new Error(JSON.stringify(run));
    return [ready, performance.now() - start];
  };
  const timeRuns = async (settings: object): Promise<number[]> => {
    const all: number[][] = [];
    while (all.length < ROUNDS) all.push(await timeRun(settings));
    return [0, 1].map((place) => median(all.map((one) => one[place] ?? 0)));
  };
  const row = (what: string, times: number[], megabytes?: number): void => {
    const [ready = "", whole = ""] = times.map((ms) => `${Math.round(ms)} ms`);
    console.log(
      `| ${size.toLocaleString("en")} | ${what} | ${ready} | ${whole} | ${megabytes ? `${Math.round(megabytes)} MB` : ""} |`,
    );
  };

  try {
    const reader = await timeRuns({ agent: "reviewer" });
    const scoped = await timeRuns({ files: ["note.txt"] });
    const first = await timeRun({ worktree: true });
    const warm = await timeRuns({ worktree: true });
    let disk = 0;
    await timeRun({ worktree: true }, async () => {
      disk = await megabytesIn(join(fixture.agentDir, "deputy"));
    });
    const byHand: number[] = [];
    for (const name of ["one", "two", "three"]) {
      const start = performance.now();
      await sh(`git worktree add -q --detach ../${name}; cp -a node_modules ../${name}`);
      byHand.push(performance.now() - start);
    }
    const theirDisk = await megabytesIn(join(fixture.home, "one"));
    row("`git worktree add` and `cp -a`", [median(byHand)], theirDisk);
    row("A worktree, the first time", first);
    row("A worktree, once warm", warm, disk);
    row("A writer with `--files`", scoped);
    row("A reader", reader);
    return { speed: median(byHand) / (warm[0] ?? 0), disk: disk / theirDisk };
  } finally {
    await fixture.close();
  }
}

console.log("| Tracked files | Workspace | Ready after | The whole run | Disk |\n| --- | --- | --- | --- | --- |");
const results = new Map<number, Awaited<ReturnType<typeof measure>>>();
for (const size of SIZES) results.set(size, await measure(size));
console.log("\n| Tracked files | Speed, at least 10 | Disk, under 0.1 |\n| --- | --- | --- |");
for (const [size, { speed, disk }] of results) {
  const mark = (figure: string, isMet: boolean): string => (isMet ? figure : `${figure}, **missed**`);
  console.log(
    `| ${size.toLocaleString("en")} | ${mark(speed.toFixed(1), speed >= 10)} | ${mark(disk.toFixed(3), disk < 0.1)} |`,
  );
  if (speed < 10 || disk >= 0.1) process.exitCode = 1;
}
