import { spawn } from "node:child_process";
import type { Command } from "commander";
import { parseAmount } from "../../client/flags/options.ts";
import { type JsonFlag, note, print, printJson } from "../output.ts";

export function addUiCommand(program: Command): void {
  program
    .command("ui")
    .description("serve a live dashboard on 127.0.0.1, and open it")
    .option("--no-open", "only print its address")
    .option("--port <n>", "default: any that is free", parseAmount)
    .action(async ({ open, port = 0, json }: JsonFlag & { open: boolean; port?: number }) => {
      // A bundle of its own, so that other commands do not load it.
      const { url, oneTimeUrl } = await require("./dashboard.cjs").serveDashboard(port);
      if (json) printJson({ url }, 0);
      else print(url);
      note("Whoever has this address can control your runs. Ctrl-C stops the dashboard. Runs keep going.");
      if (!open) return;
      spawn(process.platform === "darwin" ? "open" : "xdg-open", [oneTimeUrl()], { stdio: "ignore", detached: true })
        .on("error", () => note("No browser could be opened. Paste the address into one."))
        .unref();
    });
}
