import { loadConfig } from "../../../config/config.ts";
import { configPathsOf } from "../../../config/config-paths.ts";
import { wantedModels } from "../../../config/models.ts";
import { asksForOwner, usesRtk } from "../../../config/owner.ts";
import type { AgentConfig } from "../../../config/schema.ts";
import { messageOf } from "../../../core/errors.ts";
import type { ModelChoice } from "../../../core/run/plan.ts";
import { type ChainParts, resolveChain } from "../../hosts/resolve-chain.ts";
import type { Handler } from "../call.ts";

/** The owner's models are resolved as a worker's are. One that cannot be leaves Pi's own choice, with a warning. */
export const ownerSetup: Handler<"ownerSetup", keyof ChainParts> = async (parts, _params, { caller }) => {
  const where = configPathsOf(parts.paths.agentDir, caller);
  const { config, warnings } = loadConfig(where);
  const preset = parts.settings.presetIn(where.cwd);
  const chainOf = async (key: string, role: AgentConfig | undefined): Promise<ModelChoice[]> => {
    if (!role?.model && !role?.fallbackModels) return [];
    try {
      const wanted = wantedModels(config, preset, [{}, role]);
      return (await resolveChain(parts, caller, { cwd: where.cwd, offline: false }, wanted)).chain;
    } catch (error) {
      warnings.push(`${key}.model: ${messageOf(error)}`);
      return [];
    }
  };
  return {
    isAskedFor: asksForOwner(config),
    chain: await chainOf("orchestrator", config.orchestrator),
    thinking: config.orchestrator?.thinking,
    compaction: await chainOf("compaction", config.compaction),
    retrigger: config.fallback?.retrigger !== false,
    rtk: usesRtk(config, true),
    search: config.webSearch ?? {},
    warnings,
  };
};
