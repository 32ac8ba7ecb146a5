import { DeputyError, isUsageError } from "../core/errors.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { NodeOrder, NodeReport } from "../core/protocol/cluster.ts";
import type { Cluster } from "../service/runs/executor.ts";
import type { Engine } from "../service/runs/lifecycle.ts";
import { extraCertificatesOf } from "../system/locations.ts";
import { withLock } from "../system/locks.ts";
import { Connections } from "./connections.ts";
import { Node } from "./node.ts";
import { listNodes } from "./registry.ts";
import { Submitter } from "./submitter.ts";

const TICK_MS = 1000;
/** Counted in ticks, so that a stall of the service itself is not taken for the silence of `deputy node`. */
const SILENT_TICKS_TO_LEAVE = 6;

export function openCluster(engine: Engine): Cluster {
  const links = new Connections(engine);
  const home = new Submitter(engine, links);
  let node: Node | undefined;
  let silentTicks = 0;
  let timer: NodeJS.Timeout | undefined;

  async function leave(): Promise<void> {
    const leaving = node;
    node = undefined;
    await leaving?.leave();
  }

  function tick(): void {
    const complain = (error: unknown): void => void (isUsageError(error) || console.error(error));
    if (node) node.link.usedAt = Date.now();
    if (node && ++silentTicks > SILENT_TICKS_TO_LEAVE) withLock("node", leave).catch(complain);
    node?.tick().catch(complain);
    home.tick().catch(complain);
    links.tick();
    timer = links.size + engine.pulses.size > 0 ? timer?.refresh() : undefined;
  }

  /** Nothing ticks while there is neither a connection nor a run. */
  function awake(): void {
    timer ??= setTimeout(tick, TICK_MS);
  }

  async function serve(order: NodeOrder, caller: Caller): Promise<NodeReport> {
    if (node && node.order.since > order.since)
      throw new DeputyError("A later deputy node has taken over this agent folder.");
    if (order.state === "leaving") await leave();
    if (node?.order.since !== order.since && order.state === "serving") {
      const joining = new Node(engine, links.configured(extraCertificatesOf(caller), order), caller, order);
      await joining.join();
      // Only now, so that a mistyped command interrupts nothing.
      await leave();
      node = joining;
    }
    silentTicks = 0;
    if (node) node.order = order;
    return node?.report() ?? { working: 0, news: [] };
  }

  return {
    nodes(caller) {
      const { server } = links.configured(extraCertificatesOf(caller));
      awake();
      return server.patiently(listNodes(server));
    },
    serve: (order, caller) => withLock("node", () => serve(order, caller)).finally(awake),
    attend(record) {
      home.attend(record);
      awake();
    },
    admit: (...args) => home.admit(...args),
    refuseSecrets: (...args) => home.refuseSecrets(...args),
    forward: (...args) => home.forward(...args),
    async close() {
      home.close();
      await withLock("node", leave);
      clearTimeout(timer);
      links.close();
    },
  };
}
