import type { Caller } from "../../core/protocol/api.ts";
import type { Plan } from "../../core/run/plan.ts";
import type { Resources } from "../resources.ts";
import { hostNeedsOf } from "./host-needs.ts";

/** The paths of the extensions that can refuse a tool call in the caller's Pi. */
export async function userGuardsOf(
  { paths, hosts }: Pick<Resources, "paths" | "hosts">,
  caller: Caller,
  plan: Pick<Plan, "cwd" | "offline">,
): Promise<string[]> {
  const { host, release } = await hosts.lease(hostNeedsOf(paths, caller, { ...plan, ownProcess: false }), false);
  release();
  return host.hello?.guards ?? [];
}
