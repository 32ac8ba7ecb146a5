import { DEPUTY, fillRepository } from "../fixture.ts";
import { type Bench, grow, type Parts } from "./measure.ts";

/** Throws unless git sees so many changed files. */
export async function requireChanged({ execute }: Bench, wanted: number): Promise<void> {
  const changed = (await execute("git", ["diff", "--name-only"])).split("\n").length - 1;
  if (changed !== wanted) throw new Error(`${changed} files have changed, and not ${wanted}.`);
}

/** Making changes, and landing them. */
export const CHANGES: Parts = {
  repository: () =>
    grow(5000, async (bench) => {
      const { deputy, time, size } = bench;
      const [first, second, third] = fillRepository(bench, size);
      await time("Among N files, the first writer that uses its shell", () => deputy.run(`shell echo 1 >> ${first}`));
      await time("The next such writer", () => deputy.run(`shell echo 2 >> ${first}`));
      await time("A writer that uses only the write tool", () => deputy.run({ task: `write ${second}`, name: "next" }));
      await time("Its `undo`", () => deputy.undo("next"));
      await time("A writer in a worktree", () => deputy.run({ task: `write ${third}`, worktree: true, name: "apart" }));
      await time("Its `apply`", () => deputy.apply("apart"));
    }),

  reservations: () =>
    grow(1000, async (bench) => {
      const { deputy, time, size } = bench;
      const [first, second] = fillRepository(bench, size);
      await time("Among N files, `reserve`", () => deputy.reserve("trial"));
      await deputy.run(`write ${first}`);
      await time("`reserve --refresh`", () => deputy.reserve("trial", { refresh: true }));
      await time("The reserved run", () => deputy.run({ task: `shell echo 1 >> ${second}`, name: "trial" }));
      await time("Its `clean`", () => deputy.clean({ run: "trial", discard: true }));
    }),

  "large-change": () =>
    grow(500, async (bench) => {
      const { deputy, time, size } = bench;
      fillRepository(bench, size, 3000);
      const task = "shell find src -type f | xargs sed -i s/answer/reply/";
      await time("One run changes N files in a worktree", () => deputy.run({ task, worktree: true, name: "all" }));
      await time("Its `diff`", () => deputy.diff("all", { masked: true }));
      await time("Its `apply --commit`", () => deputy.apply("all", { commit: true }));
      await time("Its `undo`", () => deputy.undo("all"));
      await requireChanged(bench, size);
    }),

  stacks: () =>
    grow(4, async (bench) => {
      const { deputy, time, size } = bench;
      const runs = fillRepository(bench, 200)
        .slice(0, size)
        .map((file, n) => ({ task: `write ${file}`, worktree: true, name: `s${n}`, after: n ? [`s${n - 1}`] : [] }));
      await time("A stack of N runs", async () => deputy.wait(await deputy.startGroup(runs)));
      await time("`apply` of its top", () => deputy.apply(`s${size - 1}`));
      await requireChanged(bench, size);
      await time("Its `undo`", () => deputy.undo());
      await time("`discard` of them all", () => deputy.discard(runs.map(({ name }) => name)));
    }),

  commits: () =>
    grow(10, async (bench) => {
      const { deputy, time, size, execute } = bench;
      const files = fillRepository(bench, 200).slice(0, size);
      await deputy.wait((await deputy.map(files, { task: "write {}", worktree: true, name: "all" })).runs);
      await time("`apply --commit` of N worktrees", () => execute(DEPUTY, ["apply", "--commit", "all"]));
      await time("Their `clean`", () => deputy.clean({ olderThanMs: 0 }));
    }),
};
