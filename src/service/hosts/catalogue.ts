import { loadConfig } from "../../config/config.ts";
import { configPathsOf } from "../../config/config-paths.ts";
import { wantedModels } from "../../config/models.ts";
import { modelsByAgent } from "../../config/planning.ts";
import type { Caller } from "../../core/protocol/api.ts";
import type { ModelListing } from "../../core/protocol/setup.ts";
import type { CatalogueEntry } from "../../core/run/plan.ts";
import { hostNeedsOf } from "./host-needs.ts";
import { type ChainParts, resolveChain } from "./resolve-chain.ts";

export async function catalogueOf(
  { paths, hosts }: ChainParts,
  caller: Caller,
  cwd: string,
): Promise<CatalogueEntry[]> {
  const { host, release } = await hosts.lease(
    hostNeedsOf(paths, caller, { cwd, offline: false, ownProcess: false }),
    false,
  );
  return await host.catalogue().finally(release);
}

/** The models that the caller's Pi has a login for, with what Deputy knows of them. */
export async function listModels(parts: ChainParts, caller: Caller): Promise<ModelListing[]> {
  const { paths, settings } = parts;
  const where = configPathsOf(paths.agentDir, caller);
  const plan = { cwd: where.cwd, offline: false, ownProcess: false };
  const { config } = loadConfig(where);
  const named = [
    ...Object.values(config.aliases ?? {}),
    ...Object.values(config.agents ?? {}).flatMap((role) => [role.model, role.escalate, role.fallbackModels]),
  ].flat();
  const preset = settings.presetIn(where.cwd);
  const wanted = [
    ...[...new Set([undefined, ...named])].map((model) => wantedModels(config, preset, [{ model }])),
    ...modelsByAgent(where, preset).flatMap(({ runner, models, escalation }) =>
      runner ? [] : [models, escalation ?? []].flat(),
    ),
  ];
  const chains = await Promise.allSettled(wanted.map((models) => resolveChain(parts, caller, plan, models)));
  const configured = new Set(
    chains.flatMap((result) => (result.status === "fulfilled" ? result.value.chain.map(({ model }) => model) : [])),
  );

  const verdicts = settings.all("verdict");
  return (await catalogueOf(parts, caller, where.cwd))
    .map((entry) => ({ ...entry, configured: configured.has(entry.model), verdict: verdicts[entry.model] }))
    .sort((a, b) => Number(b.configured) - Number(a.configured));
}
