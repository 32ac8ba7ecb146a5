import type { Command } from "commander";
import { type AgentListing, type Check, connect } from "../../client/index.ts";
import { messageOf } from "../../core/errors.ts";
import { table } from "../../core/text/table.ts";
import { oneLine, plural } from "../../core/text/text.ts";
import { type Colour, EXIT, type JsonFlag, paint, print, printJson, warn } from "../output.ts";

const CHECK_COLOURS: Record<Check["status"], Colour> = { ok: "green", warning: "yellow", error: "red" };

export function addDiagnosticCommands(program: Command): void {
  program
    .command("agents")
    .description("list the agents, with their sources, models and tools")
    .action(async ({ json }: JsonFlag) => {
      const { agents, warnings } = await connect().agents();
      if (json) printJson(agents);
      else print(agents.flatMap(describeAgent));
      warn(warnings);
    });

  program
    .command("doctor")
    .description("check Node, Pi, logins, config, the sandbox, git, agents and the service")
    .action(async ({ json }: JsonFlag) => {
      const checks = await diagnose();
      if (json) printJson(checks);
      else print(table(checks.map(({ name, status, detail }) => [paint(CHECK_COLOURS[status], status), name, detail])));
      if (checks.some((check) => check.status === "error")) process.exitCode = EXIT.notDone;
    });

  const service = program.command("service").description("look at or stop the background service");
  service
    .command("status")
    .description("show the service and its hosts, without starting it")
    .action(async ({ json }: JsonFlag) => {
      const status = await connect().serviceStatus();
      if (json) return printJson(status);
      if (status.pid === null) return print("The service is not running. The next command starts it.");
      print(`service ${status.pid}, version ${status.version}`);
      print(status.hosts.map((host) => `host ${host.pid}, ${plural(host.runs, "run")}`));
    });
  service
    .command("stop")
    .description("stop the service; runs pause, and go on when it next starts")
    .action(async ({ json }: JsonFlag) => {
      const result = await connect().stopService();
      const paused =
        result.interrupted > 0 ? ` ${plural(result.interrupted, "run")} will go on when it next starts.` : "";
      if (json) printJson(result);
      else print(`The service is stopped.${paused}`);
    });
}

function describeAgent(agent: AgentListing): string[] {
  const also = agent.aliases.length > 0 ? ` (also ${oneLine(agent.aliases.join(", "))})` : "";
  const rows = [
    ["source", agent.scope === "built-in" ? agent.scope : `${agent.source} (${agent.scope})`],
    ...(agent.error
      ? [["error", agent.error]]
      : [
          ["model", `${agent.model ?? "the default"}${agent.modelNote ? ` (${agent.modelNote})` : ""}`],
          ["tools", agent.tools.join(", ") || "none"],
        ]),
    ...agent.ignored.map((what) => ["ignored", what]),
  ];
  return [
    `${paint("bold", oneLine(agent.name))}${also}  ${oneLine(agent.description, 100)}`.trimEnd(),
    ...table(rows.map(([label = "", value = ""]) => [`  ${paint("dim", label.padEnd(7))}`, value])),
  ];
}

async function diagnose(): Promise<Check[]> {
  const deputy = connect();
  const node: Check = { name: "node", status: "ok", detail: `${process.versions.node} at ${process.execPath}` };
  try {
    const checks = await deputy.doctor();
    const { pid, version, hosts } = await deputy.serviceStatus();
    const detail = `version ${version}, process ${pid}, ${plural(hosts.length, "host")}`;
    return [node, ...checks, { name: "service", status: "ok", detail }];
  } catch (error) {
    return [node, { name: "service", status: "error", detail: messageOf(error) }];
  }
}
