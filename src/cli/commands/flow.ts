import type { Command } from "commander";
import { type FlowFlags, flowSettingsOf, withFlowOptions } from "../../client/flags/flow-flags.ts";
import { labelOf } from "../../core/run/run.ts";
import { describeFlows } from "../../core/text/describe-setup.ts";
import { note, print, printJson, warn } from "../output.ts";
import { interruptSignal } from "../results.ts";
import { connectAsShell } from "../shell-caller.ts";
import { follow } from "./run.ts";

export function addFlowCommand(program: Command): void {
  withFlowOptions(program.command("flow"))
    .description("run a workflow script and print what it returns, or list the saved ones")
    .action(async (flow: string | undefined, words: string[], flags: FlowFlags) => {
      const deputy = connectAsShell();
      if (flow === undefined) {
        const saved = await deputy.flows({ approve: flags.approve });
        if (flags.json) return printJson(saved);
        warn(saved.warnings);
        return print(describeFlows(saved.flows, process.stdout.columns).join("\n"));
      }
      const signal = interruptSignal();
      const { existed, ...started } = await deputy.startFlow({ ...flowSettingsOf(flow, words, flags), signal });
      if (existed) note(`${labelOf(started)} is going already. It is not started again.`, "yellow");
      await follow(deputy, started, flags, signal);
    });
}
