// Times each feature at a usual size and at ten times that. Give the names of some parts to run only those.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import pMap from "p-map";
import type { Run } from "../src/client/index.ts";
import type { ModelReply, ModelRequest } from "../src/demo/scripted-model.ts";
import { launchBrowser } from "./browser.ts";
import { createFixture, DEPUTY, type Fixture, fillRepository, median, PI, ROOT } from "./fixture.ts";
import { megabytesOf } from "./memory.ts";

/** The first line of a task says what the scripted model does. */
function script({ said, turn, response, model }: ModelRequest): ModelReply | undefined {
  const [, verb, subject = ""] = /^(turns|shell|write|stream) (.*)$/m.exec(said[0] ?? "") ?? [];
  // The limit differs each time, or the run would be stopped as a loop.
  if (verb === "turns" && turn < Number(subject) - 1)
    return { calls: [["read", { path: "note.txt", limit: 1000 + turn }]] };
  if (verb === "shell" && turn === 0) return { calls: [["bash", { command: subject }]] };
  if (verb === "write" && turn === 0) return { calls: [["write", { path: subject, content: `${Math.random()}\n` }]] };
  if (verb !== "stream") return "export const answer = 42;\n";
  const chunk = (choice: object): string =>
    `data: ${JSON.stringify({ model, choices: [{ index: 0, ...choice }] })}\n\n`;
  const tokens = chunk({ delta: { content: "word " } }).repeat(Number(subject));
  response
    .writeHead(200, { "content-type": "text/event-stream" })
    .end(`${tokens}${chunk({ delta: {}, finish_reason: "stop" })}data: [DONE]\n\n`);
  return undefined;
}

interface Bench extends Fixture {
  /** Times `work` and prints a row. Throws unless the runs that it returns are done. */
  time(what: string, work: () => Promise<unknown>): Promise<void>;
}

const print = (what: string, figure: string, memory = ""): void => console.log(`| ${what} | ${figure} | ${memory} |`);

/** Throws unless a result shows that the work was done: of runs, of an MCP call, or of an apply. */
function check(result: unknown): void {
  for (const one of [result].flat() as Partial<{ state: string; outcome: string; isError: boolean; conflicts: [] }>[])
    if (one?.isError || one?.conflicts?.length || (one?.state && one.outcome !== "done"))
      throw new Error(`The work failed: ${JSON.stringify(one)}`);
}

async function withFixture(part: (bench: Bench) => Promise<void>, packages: string[] = []): Promise<void> {
  const fixture = await createFixture(script, {}, packages);
  const time: Bench["time"] = async (what, work) => {
    const { ms, megabytes } = await fixture.measure(async () => {
      check(await work());
      return "";
    });
    print(what, ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`, `${Math.round(megabytes)} MB`);
  };
  try {
    await fixture.deputy.run({ agent: "explorer", task: "shell true" });
    await part({ ...fixture, time });
  } finally {
    await fixture.close();
  }
}

async function timeOf(times: number, work: () => Promise<unknown>, pick = median): Promise<string> {
  const all: number[] = [];
  while (all.length < times) {
    const start = performance.now();
    check(await work());
    all.push(performance.now() - start);
  }
  return `${Math.round(pick(all))} ms`;
}

const reader = (task: string): { agent: string; task: string } => ({ agent: "explorer", task });
const output = (megabytes: number): string => `shell yes 'a line of a long build log' | head -c ${megabytes}000000`;
const count = (amount: number): string => amount.toLocaleString("en");

const PARTS: Record<string, () => Promise<void>> = {
  interfaces: () =>
    withFixture(async ({ deputy, execute, project, env }) => {
      const mcp = new Client({ name: "bench", version: "1" });
      await mcp.connect(new StdioClientTransport({ command: DEPUTY, args: ["mcp"], cwd: project, env }));
      const ways = {
        "the library": () => deputy.run(reader("turns 3")),
        MCP: () => mcp.callTool({ name: "delegate", arguments: reader("turns 3") }),
        "the command line": () => execute(DEPUTY, ["run", "--agent", "explorer", "turns 3"]),
      };
      for (const [way, work] of Object.entries(ways)) print(`One worker through ${way}`, await timeOf(31, work));
      const tasks = Array.from({ length: 32 }, () => reader("turns 3"));
      print("32 workers through the library", await timeOf(7, () => Promise.all(tasks.map((one) => deputy.run(one)))));
      print("32 workers through MCP", await timeOf(7, () => mcp.callTool({ name: "delegate", arguments: { tasks } })));
      await mcp.close();
    }),

  turns: () =>
    withFixture(async ({ deputy, time, execute }) => {
      for (const turns of [40, 400]) {
        await time(`A run of ${turns} turns`, () => deputy.run({ ...reader(`turns ${turns}`), maxTurns: 0 }));
        await time("The same in `pi -p`", () => execute(PI, ["-p", `turns ${turns}`]));
      }
    }),

  output: () =>
    withFixture(async ({ deputy, time }) => {
      for (const size of [5, 50])
        await time(`A command that prints ${size} MB`, () => deputy.run(reader(output(size))));
    }),

  streams: () =>
    withFixture(async ({ deputy, time }) => {
      const followed = async (tokens: number): Promise<Run> => {
        const run = await deputy.start(reader(`stream ${tokens}`));
        await Array.fromAsync(deputy.events(run));
        return await deputy.get(run);
      };
      for (const tokens of [1000, 10_000])
        await time(`64 workers stream ${count(tokens)} tokens each, with followers`, () =>
          Promise.all(Array.from({ length: 64 }, () => followed(tokens))),
        );
    }),

  neighbours: () =>
    withFixture(async ({ deputy }) => {
      const light = (): Promise<Run> => deputy.run(reader("turns 3"));
      print("One worker, alone in its host", await timeOf(31, light));
      const heavy = { "prints without end": "shell yes", "streams 500,000 tokens": "stream 500000" };
      for (const [what, task] of Object.entries(heavy)) {
        const run = await deputy.start(reader(task));
        await sleep(500);
        print(`The slowest of five, beside one that ${what}`, await timeOf(5, light, (all) => Math.max(...all)));
        if ((await deputy.get(run)).state === "ended") throw new Error(`The worker that ${what} ended too soon.`);
        await deputy.cancel(run);
      }
    }),

  async repository() {
    for (const size of [5000, 50_000])
      await withFixture(async (bench) => {
        const { deputy, time } = bench;
        const [first, second, third] = fillRepository(bench, size);
        const of = `${count(size)} files`;
        await time(`${of}: the first writer that uses its shell`, () => deputy.run(`shell echo 1 >> ${first}`));
        await time(`${of}: the next such writer`, () => deputy.run(`shell echo 2 >> ${first}`));
        await time(`${of}: a writer that uses only the write tool`, () =>
          deputy.run({ task: `write ${second}`, name: "next" }),
        );
        await time(`${of}: undo`, () => deputy.undo("next"));
        await time(`${of}: a writer in a worktree`, () =>
          deputy.run({ task: `write ${third}`, worktree: true, name: "apart" }),
        );
        await time(`${of}: apply`, () => deputy.apply("apart"));
      });
  },

  async map() {
    for (const size of [500, 5000])
      await withFixture(async (bench) => {
        const { deputy, time, execute } = bench;
        const files = fillRepository(bench, size);
        const map = async (name: string, ...args: string[]): Promise<Run[]> => {
          await execute(DEPUTY, ["map", "--name", name, ...args, ...files]);
          return await deputy.get([name]);
        };
        const land = async (...args: string[]): Promise<void> => {
          const { changed } = JSON.parse(await execute(DEPUTY, [...args, "--json"]));
          if (changed.length !== size) throw new Error(`${args} changed ${changed.length} files`);
        };
        const of = `${count(size)} files`;
        await time(`\`map --rewrite\` of ${of}`, () => map("rewrites", "--rewrite", "tidy"));
        await time("Its `apply`", () => land("apply", "rewrites"));
        await time(`\`map\` of ${of}, with writers in place`, () => map("writers", "write {}"));
        await time("Its `undo`", () => land("undo", "writers"));
      });
  },

  inspector: () =>
    withFixture(
      async ({ deputy, home, project, env }) => {
        const tmux = (...args: string[]): string =>
          execFileSync("tmux", ["-S", join(home, "tmux"), ...args], { cwd: project, env, encoding: "utf8" });
        const press = async (key: string, shows: string): Promise<void> => {
          tmux("send-keys", key);
          const signal = AbortSignal.timeout(20_000);
          while (!tmux("capture-pane", "-p").includes(shows)) await sleep(1, undefined, { signal });
        };
        await Promise.all(Array.from({ length: 200 }, () => deputy.run(reader("turns 3"))));
        tmux("new-session", "-d", "-x", "160", "-y", "50", PI);
        await press("", "main");
        await sleep(1000);
        const open = (): Promise<void> => press("Down", "tab all runs").then(() => press("Tab", "1/200"));
        print("The inspector opens on 200 runs", await timeOf(1, open));
        let place = 1;
        print("From a key to the screen, there", await timeOf(50, () => press("Down", `${++place}/200`)));
        tmux("kill-server");
      },
      [ROOT],
    ),

  dashboard: () =>
    withFixture(async ({ deputy, project, env }) => {
      await pMap(Array(10_000).keys(), (n) => deputy.run({ task: `Task ${n}`, tools: [] }), { concurrency: 64 });
      const ui = spawn(DEPUTY, ["ui", "--no-open"], { cwd: project, env });
      const url = String(await once(ui.stdout, "data"));
      const browser = await launchBrowser();
      const page = await browser.newPage();
      const shows = (text: string): Promise<unknown> =>
        page.waitForFunction((words) => Reflect.get(globalThis, "document").body.textContent.includes(words), text);
      print(
        "The dashboard opens on 10,000 runs",
        await timeOf(3, () => page.goto(url).then(() => shows("10,001 runs"))),
      );
      let n = 1000;
      print(
        "From a search to its result, there",
        await timeOf(11, () => page.fill("#search", `task ${++n}`).then(() => shows(`Task ${n}`))),
      );
      await page.fill("#search", "");
      const scroll = "document.querySelector('.list').scrollBy(0, 2000); new Promise(requestAnimationFrame)";
      print("A frame, while scrolling 2,000 pixels in each", await timeOf(101, () => page.evaluate(scroll)));
      print("Its timeline opens", await timeOf(1, () => page.click("text=Timeline").then(() => shows("Most time"))));
      await browser.close();
      ui.kill();
    }),

  /** Linux only. */
  endurance: () =>
    withFixture(async ({ deputy, home }) => {
      const pids = async (): Promise<number[]> => {
        const { pid, hosts } = await deputy.serviceStatus();
        return [pid ?? 0, ...hosts.map((host) => host.pid)];
      };
      const total = (of: number[], read: (folder: string) => number): number =>
        of.reduce((sum, pid) => sum + read(`/proc/${pid}`), 0);
      const children = (folder: string): number =>
        readdirSync(`${folder}/task`).flatMap(
          (task) => readFileSync(`${folder}/task/${task}/children`, "utf8").match(/\d+/g) ?? [],
        ).length;
      for (let runs = 2000; runs <= 10_000; runs += 2000) {
        const tasks = Array.from({ length: 2000 }, (_, n) => (n % 20 === 0 ? "shell true" : "turns 2"));
        await pMap(tasks, async (task) => check(await deputy.run(reader(task))), { concurrency: 64 });
        const all = await pids();
        const files = total(all, (folder) => readdirSync(`${folder}/fd`).length);
        print(
          `After ${count(runs)} runs`,
          `${1 + total(all, children)} processes, ${files} open files`,
          `${Math.round(await megabytesOf(home))} MB`,
        );
      }
      const [service = 0] = await pids();
      const cpuMs = (): number =>
        total([service], (folder) => Number.parseInt(readFileSync(`${folder}/schedstat`, "utf8"), 10) / 1e6);
      await sleep(10_000);
      const before = cpuMs();
      await sleep(20_000);
      print("CPU time of the service in 20 idle seconds", `${(cpuMs() - before).toFixed(1)} ms`);
    }),
};

const asked = process.argv.slice(2);
console.log("| Work | Measured | Peak memory |\n| --- | --- | --- |");
for (const [name, part] of Object.entries(PARTS)) if (asked.length === 0 || asked.includes(name)) await part();
