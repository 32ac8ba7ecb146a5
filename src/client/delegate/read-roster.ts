import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { ancestors } from "../../core/paths.ts";
import type { Roster } from "../../core/protocol/setup.ts";
import { pick } from "../../core/variables.ts";
import { readPiJson, tryOr } from "../../system/files.ts";
import { HOME_AGENT_FOLDERS, homeOf, PROJECT_AGENT_FOLDERS, packageRoot } from "../../system/locations.ts";
import type { Priced } from "./roster.ts";

const EMPTY: Roster = { agents: [], aliases: [] };

/** Reads the files in this process, so it starts no service. A broken config counts as empty: the first call reports it. */
export function readRoster(agentDir: string, cwd: string, isTrusted?: boolean): Roster {
  const env = pick(process.env, () => true);
  const places = [
    ...["agents", "deputy.json"].map((name) => join(agentDir, name)),
    ...HOME_AGENT_FOLDERS.map((name) => join(homeOf(env), name)),
    ...ancestors(cwd).flatMap((folder) =>
      [...PROJECT_AGENT_FOLDERS, ".pi/deputy.json"].map((name) => join(folder, name)),
    ),
  ];
  // The parsers are slow to load, so a user who has nothing to list is spared them.
  if (!places.some(existsSync)) return EMPTY;
  const bundle = join(packageRoot(), "dist", "roster.cjs");
  const trust = isTrusted === undefined ? undefined : { folder: cwd, isTrusted };
  return tryOr(EMPTY, () => createRequire(bundle)(bundle).rosterOf(agentDir, { cwd, env, trust }));
}

/** The prices in the user's `models.json`, and Pi's default model. Those of Pi's own catalogue are known only inside Pi. */
export function modelsOnDisk(agentDir: string): [Priced[], string?] {
  return tryOr([[]] as [Priced[]], (): [Priced[], string] => {
    type Providers = Record<string, { models?: { id: string; cost?: Priced["price"] }[] }>;
    const { defaultProvider, defaultModel } = readPiJson(join(agentDir, "settings.json")) ?? {};
    const models = Object.entries(readPiJson(join(agentDir, "models.json"))?.providers as Providers).flatMap(
      ([name, { models = [] }]) =>
        models.flatMap(({ id, cost }) => (cost ? { model: `${name}/${id}`, price: cost } : [])),
    );
    return [models, `${defaultProvider}/${defaultModel}`];
  });
}
