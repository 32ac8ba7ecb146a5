import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createFixture, type Fixture, median } from "../fixture.ts";
import { script } from "./script.ts";

export type Parts = Record<string, () => Promise<void>>;

/** Only the caps on the size of a parent's call are lifted. */
const CONFIG = { composition: { maxDelegationsPerTurn: 1000, maxParallel: 1000 } };

export const count = (amount: number): string => amount.toLocaleString("en");
export const duration = (ms: number): string => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

let lastHeader = "";

/** Starts a new table when the columns change. */
function printRow(cells: Record<string, string>): void {
  const row = (texts: string[]): string => `| ${texts.join(" | ")} |`;
  const header = `\n${row(Object.keys(cells))}\n${row(Object.keys(cells).map(() => "---"))}`;
  if (header !== lastHeader) console.log(header);
  lastHeader = header;
  console.log(row(Object.values(cells)));
}

export const print = (Work: string, Measured: string): void => printRow({ Work, Measured });

/** Throws unless a result shows that the work was done: of runs, of an MCP call, of an apply or of a clean. */
export function check(result: unknown): void {
  type Result = Partial<{
    state: string;
    outcome: string;
    isError: boolean;
    conflicts: [];
    heldBack: [];
    left: string;
  }>;
  for (const one of [result].flat() as Result[])
    if (
      one?.isError ||
      one?.conflicts?.length ||
      one?.heldBack?.length ||
      one?.left ||
      (one?.state && one.outcome !== "done")
    )
      throw new Error(`The work failed: ${JSON.stringify(one)}`);
}

export async function withFixture(part: (fixture: Fixture) => Promise<void>, packages: string[] = []): Promise<void> {
  const fixture = await createFixture(script, CONFIG, packages);
  writeFileSync(join(fixture.home, ".gitconfig"), "[user]\nname = Bench\nemail = bench@localhost\n[gc]\nauto = 0\n");
  try {
    await fixture.deputy.run({ agent: "explorer", task: "shell true" });
    await part(fixture);
  } finally {
    await fixture.close();
  }
}

export async function timeOf(times: number, work: () => Promise<unknown>, pick = median): Promise<string> {
  const all: number[] = [];
  while (all.length < times) {
    const start = performance.now();
    check(await work());
    all.push(performance.now() - start);
  }
  return duration(pick(all));
}

export interface Bench extends Fixture {
  size: number;
  /** Measures and checks `work`, and gives its milliseconds. */
  time(what: string, work: () => Promise<unknown>): Promise<number>;
}

/** Runs `part` at a size and at ten times that, each with its own service. An N in a row's name stands for the size. */
export async function grow(small: number, part: (bench: Bench) => Promise<void>, packages?: string[]): Promise<void> {
  const sizes = [small, 10 * small];
  const results: { what: string; ms: number; megabytes: number; disk: number }[] = [];
  for (const size of sizes)
    await withFixture((fixture) => {
      const time: Bench["time"] = async (what, work) => {
        const { ms, megabytes } = await fixture.measure(() => work().then(check).then(String));
        const disk = Number.parseInt(String(spawnSync("du", ["-sk", fixture.agentDir]).stdout), 10) / 1024;
        results.push({ what, ms, megabytes, disk });
        return ms;
      };
      return part({ ...fixture, size, time });
    }, packages);
  for (const [what, both] of Map.groupBy(results, (result) => result.what))
    printRow({
      Work: what,
      N: sizes.map(count).join(" → "),
      Time: both.map(({ ms }) => duration(ms)).join(" → "),
      "Peak memory, MB": both.map(({ megabytes }) => Math.round(megabytes)).join(" → "),
      "Disk, MB": both.map(({ disk }) => Math.ceil(disk)).join(" → "),
    });
}
