import type { ConfigFile, RawConfigFile } from "../schema.ts";

/** Replaces picopi's spellings in one config file with Deputy's. Where the file has both, Deputy's wins. */
export function translatePicopiKeys({ hardTimeoutMs, ...file }: RawConfigFile): ConfigFile {
  if (hardTimeoutMs) file.budget = { maxTimeMs: hardTimeoutMs, ...file.budget };
  if (!file.agents) return file;
  const agents = Object.entries(file.agents).map(([name, { timeout, ...agent }]) => [
    name,
    timeout === undefined ? agent : { maxSilenceMs: timeout * 1000, ...agent },
  ]);
  return { ...file, agents: Object.fromEntries(agents) };
}
