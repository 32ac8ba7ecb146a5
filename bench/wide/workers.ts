import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pMap from "p-map";
import type { Run } from "../../src/client/index.ts";
import { DEPUTY, PI } from "../fixture.ts";
import { megabytesOf } from "../memory.ts";
import { check, count, grow, type Parts, print, timeOf, withFixture } from "./measure.ts";
import { reader } from "./script.ts";

/** Long and loud workers, and a service that has seen many. */
export const WORKERS: Parts = {
  turns: () =>
    grow(40, async ({ deputy, time, execute, size, home }) => {
      await time("A run of N turns", () => deputy.run({ ...reader(`turns ${size}`), maxTurns: 0 }));
      const [prompt, folder] = [join(home, "task.md"), join(home, "drive")];
      writeFileSync(prompt, `turns ${size}`);
      await time("The same in `drive`", () =>
        execute(DEPUTY, ["drive", "--run-folder", folder, "--prompt-file", prompt, "--turn-cap", "1000"]),
      );
      await time("The same in `pi -p`", () => execute(PI, ["-p", `turns ${size}`]));
    }),

  output: () =>
    grow(5, async ({ deputy, time, size }) => {
      const task = `shell yes 'a line of a long build log' | head -c ${size}000000`;
      await time("A command that prints N MB", () => deputy.run(reader(task)));
    }),

  streams: () =>
    grow(1000, async ({ deputy, time, size }) => {
      const followed = async (): Promise<Run> => {
        const run = await deputy.start(reader(`stream ${size}`));
        await Array.fromAsync(deputy.events(run));
        return await deputy.get(run);
      };
      await time("64 workers stream N tokens each, with followers", () =>
        Promise.all(Array.from({ length: 64 }, followed)),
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
        const megabytes = Math.round(await megabytesOf(home));
        print(
          `After ${count(runs)} runs`,
          `${1 + total(all, children)} processes, ${files} open files, ${megabytes} MB`,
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
