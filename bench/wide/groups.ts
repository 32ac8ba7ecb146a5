import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { DEPUTY, fillRepository } from "../fixture.ts";
import { target } from "../targets.ts";
import { requireChanged } from "./changes.ts";
import { grow, type Parts } from "./measure.ts";

const FLOW = `export const meta = { name: "edits", description: "Has each file edited." };
return (await pipeline(args, (file) => agent("write " + file))).length;`;

/** Batches, contests and flows. */
export const GROUPS: Parts = {
  map: () =>
    grow(500, async (bench) => {
      const { execute, size } = bench;
      const files = fillRepository(bench, size);
      const time = async (what: string, args: string[], changed: number): Promise<number> => {
        const ms = await bench.time(what, () => execute(DEPUTY, args));
        await requireChanged(bench, changed);
        return ms;
      };
      const rewrites = await time(
        "`map --rewrite` of N files",
        ["map", "--name", "a", "--rewrite", "tidy", ...files],
        0,
      );
      const apply = await time("Its `apply`", ["apply", "a", "--json"], size);
      await execute("git", ["add", "-u"]);
      const writers = await time(
        "`map` of N files, with writers in place",
        ["map", "--name", "b", "write {}", ...files],
        size,
      );
      const undo = await time("Its `undo`", ["undo", "b", "--json"], 0);
      await time("The same writers, when they only read", ["map", "turns 2", ...files], 0);
      if (size < 5000) return;
      target("`map` of 5,000 writers: time over the rewrites'", writers / rewrites, "at most", 1.5);
      target("Its `undo`: time over their `apply`'s", undo / apply, "at most", 1.5);
    }),

  history: () =>
    grow(300, async (bench) => {
      const { deputy, execute, size } = bench;
      const files = fillRepository(bench, size);
      const time = (what: string, ...args: string[]): Promise<number> => bench.time(what, () => execute(DEPUTY, args));
      await time("`map --items` of N readers", "map", "--items", "--agent", "explorer", "Find {}.", ...files);
      await deputy.wait((await deputy.map(files, { task: "tidy", rewrite: true, name: "all" })).runs);
      await time("With N rewrites too, `status --all`", "status", "--all");
      await time("`status --here --unapplied`", "status", "--here", "--unapplied");
      await time("`stats --agent`", "stats", "--agent", "explorer");
      await bench.time("`watch --here`", () => deputy.watch({ here: true, timeoutMs: 0 }));
      await time("`diff` of the rewrites", "diff", "all");
      await time("`clean --dry-run`", "clean", "--dry-run", "--older-than", "0s");
      await time("`discard` of the rewrites", "discard", "all");
      await time("`clean` of the readers", "clean", "--older-than", "0s");
    }),

  contests: () =>
    grow(5, async (bench) => {
      const { deputy, time, size } = bench;
      const [file] = fillRepository(bench, 200);
      const contest = { task: `write ${file}`, name: "best", bestOf: size, score: `cat ${file}` };
      await time("A contest of N with a score", () => deputy.run(contest));
      await time("`apply` of its winner", () => deputy.apply("best"));
      await time("Its `clean`", () => deputy.clean({ run: "best" }));
    }),

  flows: () =>
    grow(50, async (bench) => {
      const { deputy, time, size, project } = bench;
      writeFileSync(join(project, "edits.js"), FLOW);
      const args = fillRepository(bench, 500).slice(0, size);
      await time("A flow of N writers", () => deputy.flow({ flow: "edits.js", args, name: "edits" }));
      await requireChanged(bench, size);
      await time("Its `diff`", () => deputy.diff("edits"));
      await time("Its `undo`", () => deputy.undo("edits"));
      await time("Its `clean`", () => deputy.clean({ run: "edits", discard: true }));
    }),
};
