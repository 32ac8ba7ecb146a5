import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, ROOT } from "../support/files.ts";
import { createParentWorld } from "../support/parent.ts";
import { bash, lastResult } from "../support/world.ts";

const NOTEBOOK = "research/notebook.md";
const WORKER = ["--agent", "experiment-worker", "Run the experiment."];
const EXPERIMENT = `sed -i "s/\${AUTOLAB_HYPOTHESIS%% *} = .*/$AUTOLAB_HYPOTHESIS;/" train.mjs
node train.mjs | tee -a "$AUTOLAB_LOG_PATH"; env | grep ^AUTOLAB_ | sort >> "$AUTOLAB_EXPERIMENT_NOTE"`;

/** Reads the notebook and the logs of the experiments that it is told of, and adds their rows. */
function keepMemory({ said, turn, toolResults: [notebook, ...logs] }) {
  const names = /Record (.*)\./.exec(said[0])[1].split(" ");
  const paths = [NOTEBOOK, ...names.map((name) => `research/live/${name}.log`)];
  if (turn === 0) return { calls: paths.map((path) => ["read", { path }]) };
  const rows = names.map((name, place) => `| ${name} | ${logs[place].trim().split(" ")[1]} |\n`);
  return turn === 1 ? { calls: [["write", { path: NOTEBOOK, content: notebook + rows.join("") }]] } : "Recorded.";
}

test("a campaign trains on its GPU slots, records each result, promotes the best and goes on from it", async () => {
  const slots = { used: 0, most: 0, filled: Promise.withResolvers() };
  async function train(request) {
    if (request.turn > 0) return `${lastResult(request)} on slot ${slots.used--}`;
    slots.most = Math.max(slots.most, ++slots.used);
    if (slots.used === 2) slots.filled.resolve();
    await slots.filled.promise;
    return bash(EXPERIMENT);
  }
  const script = (request) => (request.system.includes("Add a row") ? keepMemory(request) : train(request));
  const world = await createParentWorld(script, { trusted: true });
  cpSync(join(ROOT, "examples", "autolab"), world.project, { recursive: true });
  commitAll(world.project);
  expect((await world.cli(["run", ...WORKER])).stderr).toContain("only in a reserved worktree");

  const parent = world.rpc();
  await parent.say("/autolab rates 2 4");
  expect(world.requests[0].system).toContain("You coordinate");
  await world.cli(/`deputy (pools set .*?)`/.exec(world.requests[0].said[0])[1].split(" "));

  const changes = { slow: "RATE = 0.001", quick: "RATE = 0.03", quicker: "RATE = 0.05", longer: "STEPS = 100" };
  for (const [name, change] of Object.entries(changes))
    await world.cli(["reserve", name, "--env", "AUTOLAB_CAMPAIGN=rates", "--env", `AUTOLAB_HYPOTHESIS=${change}`]);
  const preview = (name) => world.json(["run", "--name", name, "--dry-run", ...WORKER]);
  expect(await preview("slow")).toMatchObject({
    ...{ pool: "gpu", warnings: [] },
    reserved: { AUTOLAB_HYPOTHESIS: "RATE = 0.001" },
  });

  async function round(names, best) {
    await parent.call({ agent: "experiment-worker", tasks: names.map((name) => ({ name, task: WORKER[2] })) });
    await world.cli(["apply", best]);
    expect((await world.print("-p", `/run memory-keeper Record ${names.join(" ")}.`)).status).toBe(0);
    expect((await world.json(["clean", best])).removed).toEqual(["worktree", "branch", "run"]);
  }
  await round(["slow", "quick", "quicker"], "quicker");
  expect(slots.most).toBe(2);
  expect(world.read("research/experiments/slow.md")).toMatch(
    /CAMPAIGN=rates\n.*ID=slow\n.*slow\.md\n.*= 0.001\n.*slow\.log\n.*WORKER_ID=\w{6}\n$/,
  );
  expect((await world.json(["clean", "slow"])).left).toContain("never applied");

  expect((await preview("longer")).warnings).toEqual([expect.stringMatching(/old baseline.*train\.mjs/)]);
  await world.cli(["reserve", "longer", "--refresh"]);
  await round(["longer"], "longer");
  expect(world.read("train.mjs")).toMatch(/RATE = 0.05;\nconst STEPS = 100;/);
  const losses = [...world.read(NOTEBOOK).matchAll(/^\| (\w+) .*\| (\d\.\d+) /gm)].sort((a, b) => b[2] - a[2]);
  expect(losses.map(([, name]) => name)).toEqual(["slow", "start", "quick", "quicker", "longer"]);
});
