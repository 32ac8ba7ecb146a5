import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, ROOT } from "../support/files.ts";
import { createParentWorld } from "../support/parent.ts";
import { bash, lastResult } from "../support/world.ts";

const EXPERIMENT = `sed -i "s/RATE = 0.01/RATE = $AUTOLAB_HYPOTHESIS/" train.mjs
node train.mjs | tee -a "$AUTOLAB_LOG_PATH"; env | grep ^AUTOLAB_ | sort >> "$AUTOLAB_EXPERIMENT_NOTE"`;

test("three experiments are reserved, inspected, run on one GPU slot in turn, recorded and cleaned", async () => {
  const record = { calls: [["write", { path: "research/notebook.md", content: "recorded" }]] };
  const act = ({ system }) => (system.includes("Add a row") ? record : bash(EXPERIMENT));
  const world = await createParentWorld([act, lastResult], { trusted: true });
  cpSync(join(ROOT, "examples", "autolab"), world.project, { recursive: true });
  commitAll(world.project);
  const worker = ["--agent", "experiment-worker", "Run the experiment."];
  expect((await world.cli(["run", ...worker])).stderr).toContain("only in a reserved worktree");

  const rates = { slow: "0.001", quick: "0.05", quicker: "0.2" };
  for (const [name, rate] of Object.entries(rates))
    await world.cli(["reserve", name, "--env", "AUTOLAB_CAMPAIGN=rates", "--env", `AUTOLAB_HYPOTHESIS=${rate}`]);
  const preview = await world.json(["run", "--name", "slow", "--dry-run", ...worker]);
  expect([preview.pool, preview.variables.filter((name) => name.startsWith("AUTOLAB_")).length]).toEqual(["gpu", 6]);

  expect(preview.reserved.AUTOLAB_HYPOTHESIS).toBe("0.001");

  const parent = world.rpc();
  await parent.say("/autolab rates 1 3");
  expect(world.requests[0]).toMatchObject({
    system: expect.stringContaining("You coordinate"),
    said: [expect.stringContaining("gpu --runs 1")],
  });
  const tasks = Object.keys(rates).map((name) => ({ name, task: "Run the experiment." }));
  const runs = (await parent.call({ agent: "experiment-worker", tasks })).structuredContent;
  const spans = await Promise.all(
    runs.map(async (run) => [
      (await world.event(run, "started")).at,
      (await world.event(run, "reply", ({ stop }) => stop === "answer")).at,
    ]),
  );
  const times = spans.sort(([a], [b]) => a - b).flat();
  expect(times).toEqual(times.toSorted());

  const losses = Object.keys(rates).map((name) => Number(world.read(`research/live/${name}.log`).split(" ")[1]));
  expect(losses[0] > losses[1] && losses[1] > losses[2]).toBe(true);
  expect(world.read("research/experiments/slow.md")).toMatch(
    /CAMPAIGN=rates\n.*ID=slow\n.*slow\.md\n.*=0.001\n.*slow\.log\n.*WORKER_ID=\w{6}\n$/,
  );
  expect((await world.print("-p", "/run memory-keeper Record them in research/notebook.md.")).status).toBe(0);
  expect(world.read("research/notebook.md")).toBe("recorded");

  await world.cli(["apply", "quicker"]);
  expect(world.read("train.mjs")).toContain("RATE = 0.2");
  expect((await world.json(["clean", "quicker"])).removed).toEqual(["worktree", "branch", "run"]);
  expect((await world.json(["clean", "slow"])).left).toContain("never applied");
});
