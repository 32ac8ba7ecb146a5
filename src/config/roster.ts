import type { Caller } from "../core/protocol/api.ts";
import type { Roster } from "../core/protocol/setup.ts";
import { loadConfig } from "./config.ts";
import { configPathsOf } from "./config-paths.ts";
import { wantedModels } from "./models.ts";
import { listAgents } from "./planning.ts";

/** This is also a bundle of its own, which the `delegate` tool loads to write its definition without starting the service. */
export function rosterOf(agentDir: string, caller: Caller): Roster {
  const paths = configPathsOf(agentDir, caller);
  const { config } = loadConfig(paths);
  const names = Object.keys(config.aliases ?? {});
  const firstModelOf = (name: string): string | undefined =>
    names.some((other) => other.startsWith(`${name}@`))
      ? undefined
      : wantedModels(config, undefined, [{ model: name }]).candidates[0];
  return {
    agents: listAgents(paths).agents,
    aliases: names.filter((name) => !name.includes("@")).map((name) => ({ name, model: firstModelOf(name) })),
  };
}
