import { availableParallelism, hostname } from "node:os";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { parseAmount, repeated } from "../../client/flags/options.ts";
import { connect } from "../../client/index.ts";
import { isUsageError, messageOf } from "../../core/errors.ts";
import type { NodeOrder } from "../../core/protocol/cluster.ts";
import { formatList } from "../../core/text/text.ts";
import { type JsonFlag, note, printJson, printTable } from "../output.ts";

const HEARTBEAT_MS = 500;
const MODELS_SHOWN = 4;

export function addClusterCommands(program: Command): void {
  program
    .command("node")
    .description("take runs from a cluster; SIGTERM or Ctrl-C finishes them first, and a second hands them back")
    .option("--url <url>", "its Valkey or Redis server (default: cluster.url in the config)")
    .option("--ca <file>", "a certificate to trust for TLS", (path) => resolve(path))
    .option("--runs <n>", "how many to take at once", parseAmount, availableParallelism())
    .option("--label <label>", "also take the runs that ask for it with --on; repeatable", repeated)
    .option("--name <name>", "what deputy nodes calls it", hostname())
    .action(({ label = [], ...flags }) => serveNode({ ...flags, labels: label, since: Date.now(), state: "serving" }));

  program
    .command("nodes")
    .description("list the machines of the cluster")
    .action(async ({ json }: JsonFlag) => {
      const nodes = await connect().nodes();
      if (json) return printJson(nodes);
      if (nodes.length === 0) return note("No node has joined. On each machine, run: deputy node --url URL");
      printTable([
        ["NODE", "STATE", "RUNS", "LABELS", "MODELS"],
        ...nodes.map(({ name, draining, working, runs, labels, models }) => [
          name,
          draining ? "draining" : "serving",
          `${working} of ${runs}`,
          labels.join(", "),
          formatList(models, MODELS_SHOWN),
        ]),
      ]);
    });
}

async function serveNode(order: NodeOrder): Promise<void> {
  // The URL can hold a password, which other users could read in the list of processes.
  process.title = "deputy node";
  const deputy = connect();
  for (const signal of ["SIGTERM", "SIGINT"]) {
    process.on(signal, () => {
      order.state = order.state === "serving" ? "draining" : "leaving";
      if (order.state === "draining")
        note("Draining: no new run is taken. Another signal hands back those that are going.");
    });
  }
  for (let hasJoined = false; ; hasJoined = true) {
    const { state } = order;
    const { working, news } = await deputy.serveNode({ ...order }).catch((error) => {
      if (!hasJoined || isUsageError(error)) throw error;
      return { working: 1, news: [messageOf(error)] };
    });
    for (const line of news) note(`${new Date().toTimeString().slice(0, 8)} ${line}`);
    if (state === "leaving") return;
    if (state === "draining" && working === 0) order.state = "leaving";
    else await sleep(HEARTBEAT_MS);
  }
}
