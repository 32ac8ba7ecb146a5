import { loadConfig } from "../../../config/config.ts";
import { configPathsOf } from "../../../config/config-paths.ts";
import { presetsOf } from "../../../config/models.ts";
import { DeputyError } from "../../../core/errors.ts";
import { didYouMean } from "../../../core/text/suggest.ts";
import { projectOf } from "../../../system/locations.ts";
import { listModels } from "../../hosts/catalogue.ts";
import type { ChainParts } from "../../hosts/resolve-chain.ts";
import type { Handler } from "../call.ts";

export const models: Handler<"models", keyof ChainParts> = (parts, _params, { caller }) => listModels(parts, caller);

export const recordVerdict: Handler<"recordVerdict", "settings"> = ({ settings }, { model, tools }) => {
  settings.set("verdict", model, { tools, date: new Date().toISOString() });
  return null;
};

export const preset: Handler<"preset", "paths" | "settings"> = ({ paths, settings }, { name }, { caller }) => {
  const where = configPathsOf(paths.agentDir, caller);
  const presets = presetsOf(loadConfig(where).config);
  if (typeof name === "string" && !presets.includes(name)) {
    const hint = didYouMean(name, presets) || ` Define it with an alias such as "cheap@${name}" in deputy.json.`;
    throw new DeputyError(`There is no preset "${name}".${hint}`);
  }
  if (name !== undefined) settings.set("preset", projectOf(where.cwd), name ?? undefined);
  return { active: settings.presetIn(where.cwd), presets };
};
