import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { Argument, type Command } from "commander";
import { DeputyError } from "../../core/errors.ts";
import { oneLine } from "../../core/text/text.ts";
import { expandHome, packageRoot } from "../../system/locations.ts";
import { type Launch, type McpClient, mcpClientsOf, type Step } from "../mcp-clients.ts";
import { type JsonFlag, note, print, printJson } from "../output.ts";

/** Marks the skill file that Deputy installed. A file without it is the user's own. */
const SKILLS = ["deputy", "deputy-flows"];
const SKILL_MARKER = "source: pi-deputy";

export function addMcpCommands(program: Command): void {
  program
    .command("mcp")
    .description("serve the delegate tool to an MCP client over stdio")
    // A bundle of its own, so that other commands do not load the SDK.
    .action(() => require("./mcp.cjs").serveMcp());

  program
    .command("setup")
    .description("register Deputy's MCP server and skill with another agent")
    .addArgument(new Argument("<client>").choices(["claude", "codex", "opencode"]))
    .option("--remove", "take them out again")
    .option("--dry-run", "show the steps, and take none")
    .action(setUp);
}

function setUp(name: string, { remove, dryRun, json }: JsonFlag & { remove?: boolean; dryRun?: boolean }): void {
  const client = mcpClientsOf(process.env, homedir())[name] as McpClient;
  const outputOf = ([command = "", ...args]: string[]): string =>
    spawnSync(command, args, { encoding: "utf8" }).stdout ?? "";
  const steps = [
    ...client.steps(remove ? undefined : launchOf(), outputOf),
    ...SKILLS.flatMap((skill) => skillSteps(client, skill, remove)),
  ];
  for (const step of steps) {
    if (!dryRun) applyStep(step);
    if (!json) print(oneLine(`${dryRun ? "would " : ""}${describeStep(step)}`, 2000));
  }
  if (json) printJson({ client: name, dryRun: dryRun === true, steps: steps.map(describeStep) });
  else if (steps.length === 0) note("There is nothing to change.");
  else if (!dryRun && !remove) note(`Start ${name} anew, and it has the delegate tool.`);
}

function describeStep(step: Step): string {
  if ("write" in step) return `write ${step.write}`;
  if ("remove" in step) return `remove ${step.remove}`;
  // Hide the variables that the user added to the server's environment, which may be keys.
  const words = step.run.map((word) => word.replace(/^(?!PI_CODING_AGENT_DIR=|DEPUTY_PI=)(\w+=).+/s, "$1…"));
  return `run ${words.join(" ")}`;
}

/** Uses absolute paths, because a client may start the server with almost no environment. */
function launchOf(): Launch {
  const env = Object.fromEntries(
    ["PI_CODING_AGENT_DIR", "DEPUTY_PI"].flatMap((name) => {
      const value = expandHome(process.env[name] ?? "", {});
      return value === "" ? [] : [[name, name === "DEPUTY_PI" && !value.includes("/") ? value : resolve(value)]];
    }),
  );
  return { command: process.execPath, args: [join(packageRoot(), "dist", "deputy.cjs"), "mcp"], env };
}

function skillSteps({ skills }: McpClient, name: string, remove: boolean | undefined): Step[] {
  const path = join(skills, name, "SKILL.md");
  const text = readFileSync(join(packageRoot(), "skills", name, "SKILL.md"), "utf8");
  const installed = existsSync(path) ? readFileSync(path, "utf8") : undefined;
  if (installed?.includes(SKILL_MARKER) === false) {
    note(`${path} is not Deputy's, so it stays as it is.`, "yellow");
    return [];
  }
  if (remove) return installed ? [{ remove: path }] : [];
  return installed === text ? [] : [{ write: path, text }];
}

function applyStep(step: Step): void {
  if ("write" in step) {
    mkdirSync(dirname(step.write), { recursive: true });
    writeFileSync(step.write, step.text);
  } else if ("remove" in step) {
    rmSync(step.remove);
    if (readdirSync(dirname(step.remove)).length === 0) rmdirSync(dirname(step.remove));
  } else {
    const [command = "", ...args] = step.run;
    const { error, status, stderr } = spawnSync(command, args, { encoding: "utf8" });
    if (error) throw new DeputyError(`There is no ${command} on the PATH. Install it, then try again.`);
    if (status !== 0) throw new DeputyError(`${command} ${args[0]} ${args[1]} failed: ${stderr}`, "service");
  }
}
