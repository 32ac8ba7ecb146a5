import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Contender, DEPUTY_IN_PI, PI_SUBAGENTS, TINTINWEB } from "./contenders.ts";
import { createFixture, DEPUTY, type Measurement } from "./fixture.ts";

const META = 'export const meta = { name: "stages", description: "Takes each item through two stages." };';

/** Each task is followed by a second that needs its answer. Both contenders that know the dialect get this very text. */
const twoStages = (tasks: string[]): string => `${META}
const all = await pipeline(${JSON.stringify(tasks)}, (task) => agent(task), (last, task) => agent(task + " Check: " + last));
return all.length;`;

export const FLOW_CONTENDERS: Contender[] = [
  { ...DEPUTY_IN_PI, callsFor: ({ tasks }) => [["delegate", { flow: twoStages(tasks) }]] },
  {
    ...TINTINWEB,
    name: "tintinweb, 16 at once",
    reportsLater: true,
    // Its cap is two less than the machine's cores, and 16 at most. It is shown enough cores to reach that.
    prepare({ home, env }) {
      const preload = join(home, "cores.cjs");
      const patch = 'require("os").cpus = () => Array(18).fill({}); require("module").syncBuiltinESMExports();';
      writeFileSync(preload, patch);
      env.NODE_OPTIONS = `--require ${preload}`;
    },
    callsFor: ({ tasks }) => [["SubagentWorkflow", { script: twoStages(tasks) }]],
  },
  {
    ...PI_SUBAGENTS,
    name: "pi-subagents, 32 at once",
    prepare(fixture, cap) {
      PI_SUBAGENTS.prepare?.(fixture, cap);
      writeFileSync(
        join(fixture.project, "stages.js"),
        `const all = await Promise.all(args.tasks.map((task, n) =>
  runs.run("a" + n, { agent: "delegate", task, async: false }).then((last) =>
    runs.run("b" + n, { agent: "delegate", task: task + " Check: " + last.output, async: false }))));
return all.length;`,
      );
    },
    callsFor({ tasks, cap }, { project }) {
      const options = { globalConcurrencyLimit: cap, maxSubagentSpawnsPerRun: 2 * tasks.length };
      return [["subagent", { workflow: join(project, "stages.js"), args: { tasks }, options, async: false }]];
    },
  },
];

/** A flow of so many steps of one turn each, from the shell, on a warm service. */
export async function timeSteps(counts: number[]): Promise<Measurement[]> {
  const fixture = await createFixture(() => "ok");
  const script = `${META}
const all = await pipeline([...Array(args).keys()], (n) => agent("Step " + n, { agentType: "explorer" }));
return all.filter(Boolean).length;`;
  writeFileSync(join(fixture.project, "steps.js"), script);
  const run = async (count: number): Promise<Measurement> => {
    let finished = 0;
    const measured = await fixture.measure(async () => {
      finished = Number(await fixture.execute(DEPUTY, ["flow", "steps.js", "--args", String(count)]));
      return "";
    });
    return { ...measured, finished };
  };
  try {
    await run(100);
    const results: Measurement[] = [];
    for (const count of counts) results.push(await run(count));
    return results;
  } finally {
    await fixture.close();
  }
}
