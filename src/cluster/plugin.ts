import * as z from "zod";
import { loadUserConfig } from "../config/config.ts";
import { strictObject } from "../config/strict-object.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { NodeListing } from "../core/protocol/cluster.ts";
import { plural } from "../core/text/text.ts";
import { path, validate, word } from "../service/api/schemas.ts";
import { verdictOnError } from "../service/runs/attempt-verdicts.ts";
import type { Execution, Executor } from "../service/runs/executor.ts";
import type { Plugin } from "../service/service.ts";
import type { Services } from "../service/services.ts";
import type { Cluster } from "./cluster.ts";

const nodeSchema = strictObject({
  url: word.optional(),
  ca: path.optional(),
  since: z.number(),
  name: word,
  runs: z.int().min(1),
  labels: z.array(word.toLowerCase()),
  state: z.enum(["serving", "draining", "leaving"]),
});

/** The cluster as the service sees it. Its code and BullMQ are loaded on first use, so a machine on its own never pays for them. */
export function clusterPlugin(services: Services): Plugin {
  let opening: Promise<Cluster> | undefined;
  const open = (): Promise<Cluster> => {
    opening ??= import("./cluster.ts").then((module) => new module.Cluster(services));
    return opening;
  };
  const nodes = async (caller: Caller): Promise<NodeListing[]> => (await open()).nodes(caller);

  const executor: Executor = {
    isDetached: true,
    queueLength: 0,
    accepts: ({ remote }) => remote !== undefined,
    freePlaces: () => Infinity,
    start(job) {
      let execution: Execution | undefined;
      const started = open().then(
        (cluster) => {
          execution = cluster.start(job);
        },
        (error) => job.onEnd(verdictOnError(job.record, error)),
      );
      return {
        activity: () => execution?.activity() ?? {},
        sync: (urgent) => started.then(() => execution?.sync(urgent)),
      };
    },
    async stop() {
      await opening?.then(
        (cluster) => cluster.close(),
        () => {},
      );
      return 0;
    },
    models: async (caller, { remote }) => {
      const all = await nodes(caller);
      const labelled = all.filter(({ labels }) => labels.includes(remote?.label ?? ""));
      return (labelled.length > 0 ? labelled : all).flatMap(({ models }) => models);
    },
    admit: async (...args) => (await open()).submitter.admit(...args),
    checkMessage: async (...args) => (await open()).submitter.checkMessage(...args),
    healthChecks: (caller): Record<string, () => Promise<string>> =>
      loadUserConfig(services.paths.agentDir).cluster?.url
        ? { cluster: async () => plural((await nodes(caller)).length, "node") }
        : {},
  };
  return {
    executor,
    handlers: {
      nodes: (_parts, _params, { caller }) => nodes(caller),
      serveNode: async (_parts, order, { caller }) => (await open()).serve(validate(nodeSchema, order), caller),
    },
  };
}
