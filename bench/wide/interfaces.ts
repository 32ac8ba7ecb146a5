import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { DEPUTY, type Fixture, fillRepository, PI, ROOT } from "../fixture.ts";
import { requireChanged } from "./changes.ts";
import { type Bench, grow, type Parts, print, timeOf, withFixture } from "./measure.ts";
import { reader } from "./script.ts";

async function connectMcp({ project, env }: Fixture): Promise<Client> {
  const mcp = new Client({ name: "bench", version: "1" });
  await mcp.connect(new StdioClientTransport({ command: DEPUTY, args: ["mcp"], cwd: project, env }));
  return mcp;
}

/** Takes worktrees from their start to their discard, through the `delegate` tool. */
async function delegateAll(bench: Bench, way: string, delegate: (args: object) => Promise<unknown>): Promise<void> {
  const { deputy, time, size } = bench;
  const files = fillRepository(bench, 200).slice(0, size);
  const tasks = files.map((file, n) => ({ task: `write ${file}`, name: `r${n}` }));
  const jobId = tasks.map(({ name }) => name).join();
  await time(`${way}: N writers in worktrees`, () => delegate({ tasks, worktree: true }));
  for (const action of ["diff", "apply", "undo", "discard"]) {
    await time(`Their \`${action}\``, () => delegate({ jobId, action }));
    await requireChanged(bench, action === "apply" ? size : 0);
  }
  if ((await deputy.list({ all: true })).length > 1) throw new Error("Some runs were not discarded.");
}

/** The same work through each front end. */
export const INTERFACES: Parts = {
  interfaces: () =>
    withFixture(async (fixture) => {
      const { deputy, execute } = fixture;
      const mcp = await connectMcp(fixture);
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

  mcp: () =>
    grow(8, async (bench) => {
      const mcp = await connectMcp(bench);
      await delegateAll(bench, "Over MCP", (args) =>
        mcp.callTool({ name: "delegate", arguments: { ...args } }),
      ).finally(() => mcp.close());
    }),

  pi: () =>
    grow(
      8,
      (bench) =>
        delegateAll(bench, "In `pi -p`", (args) => bench.execute(PI, ["-p", `delegate ${JSON.stringify(args)}`])),
      [ROOT],
    ),
};
