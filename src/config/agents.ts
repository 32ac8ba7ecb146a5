import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { DeputyError, messageOf } from "../core/errors.ts";
import type { AgentListing } from "../core/protocol/setup.ts";
import { didYouMean } from "../core/text/suggest.ts";
import { cachedReader, stampOf } from "../system/files.ts";
import { HOME_AGENT_FOLDERS, PROJECT_AGENT_FOLDERS, packageRoot } from "../system/locations.ts";
import { type ConfigPaths, findProjectFolders } from "./config-paths.ts";
import { type AgentFile, namesInBrokenFile, parseAgentFile } from "./formats/agent-file.ts";

interface AgentEntry {
  name: string;
  aliases: string[];
  scope: AgentListing["scope"];
  source: string;
}

/** An unreadable agent file still claims its name, so that asking for it gives an error and not another agent. */
export type Agent = AgentEntry & ({ file: AgentFile } | { error: string });

export interface AgentSet {
  /** By precedence: the project's, the user's, the built-in ones. */
  agents: Agent[];
  /** Warnings about project folders that Pi does not trust. Every run repeats them. */
  untrusted: string[];
  /** Warnings about files that were skipped. */
  skipped: string[];
}

const MAX_DEPTH = 6;
const BUILT_IN = join(packageRoot(), "agents");

const readAgentFile = cachedReader(parseAgentFile);

/** Names match whatever their case, and a space or an underscore matches a hyphen. */
function nameKey(name: string): string {
  return name
    .trim()
    .toLowerCase()
    .replace(/[\s_]+/g, "-");
}

export function loadAgents(paths: ConfigPaths): AgentSet {
  const agentSet: AgentSet = { agents: [], untrusted: [], skipped: [] };
  const byName = new Map<string, Agent>();
  /** A file without frontmatter that is named like another agent was meant to replace it, so it shadows that agent. */
  const withoutFrontmatter = new Map<string, Agent>();
  const add = (folder: string, scope: AgentEntry["scope"]): void => {
    for (const source of markdownFilesIn(folder)) {
      const found = readAgent(source, scope);
      const agent = (found && withoutFrontmatter.get(nameKey(found.name))) ?? found;
      const existing = agent && byName.get(nameKey(agent.name));
      if (!agent) {
        const error = `${source} has no frontmatter.`;
        withoutFrontmatter.set(nameKey(stemOf(source)), { name: stemOf(source), aliases: [], scope, source, error });
        if (!/^readme\.md$/i.test(basename(source))) agentSet.skipped.push(error);
      } else if (!existing) byName.set(nameKey(agent.name), agent);
      else if (scope === "built-in") existing.aliases = [...new Set([...existing.aliases, ...agent.aliases])];
      else if (existing.scope === scope) agentSet.skipped.push(`${source} has the same name as ${existing.source}.`);
    }
  };

  const userFolders = [join(paths.agentDir, "agents"), ...HOME_AGENT_FOLDERS.map((name) => join(paths.home, name))];
  const { folders, untrusted } = findProjectFolders(paths, "agents", PROJECT_AGENT_FOLDERS, userFolders);
  agentSet.untrusted = untrusted;
  for (const folder of folders) add(folder, "project");
  for (const folder of userFolders) add(folder, "user");
  add(BUILT_IN, "built-in");
  agentSet.agents = [...byName.values()];
  return agentSet;
}

function readAgent(source: string, scope: AgentEntry["scope"]): Agent | undefined {
  try {
    const file = readAgentFile(source);
    return file && { name: file.name, aliases: file.aliases, scope, source, file };
  } catch (error) {
    const cause = messageOf(error);
    const explained = cause.includes(source) ? cause : `${source}: ${cause}`;
    const [name = stemOf(source), ...aliases] = declaredNames(source);
    return { name, aliases, scope, source, error: explained };
  }
}

const stemOf = (source: string): string => basename(source).slice(0, -".md".length);

function declaredNames(source: string): [name?: string, ...aliases: string[]] {
  try {
    const stats = statSync(source);
    return stats.isFile() && stats.size < 2 ** 24 ? namesInBrokenFile(readFileSync(source)) : [];
  } catch {
    return [];
  }
}

function markdownFilesIn(folder: string, depth = 0, visited = new Set<string>()): string[] {
  if (depth > MAX_DEPTH || stampOf(folder) === "") return [];
  try {
    const real = realpathSync.native(folder);
    if (visited.has(real)) return [];
    visited.add(real);
    const entries = readdirSync(folder, { withFileTypes: true });
    // Skip a skill's folder. Its Markdown files are references, not agents.
    if (depth > 0 && entries.some((entry) => entry.name === "SKILL.md")) return [];
    return entries.flatMap((entry) => {
      const path = join(folder, entry.name);
      if (/^\.|^node_modules$|^SKILL\.md$|\.chain\.md$/i.test(entry.name)) return [];
      if (/\.md$/i.test(entry.name)) return [path];
      const target = entry.isSymbolicLink() ? statSync(path, { throwIfNoEntry: false }) : entry;
      return target?.isDirectory() ? markdownFilesIn(path, depth + 1, visited) : [];
    });
  } catch (error) {
    if (depth > 0) return [];
    throw new DeputyError(`Cannot read the agents in ${folder}: ${messageOf(error)}`);
  }
}

/** An agent's own name wins over another agent's alias. */
export function lookUpAgent(agents: Agent[], name: string): Agent | undefined {
  const key = nameKey(name);
  return (
    agents.find((agent) => nameKey(agent.name) === key) ??
    agents.find((agent) => agent.aliases.some((alias) => nameKey(alias) === key))
  );
}

/** The entries that are for an agent, under its name or any alias. The one under its real name comes last. */
export function entriesFor<Entry>(byName: Record<string, Entry> | undefined, agents: Agent[], name: string): Entry[] {
  return Object.entries(byName ?? {})
    .filter(([key]) => lookUpAgent(agents, key)?.name === name)
    .sort(([a], [b]) => Number(a === name) - Number(b === name))
    .map(([, entry]) => entry);
}

export function namesOf(agents: Agent[]): string[] {
  return agents.flatMap((agent) => [agent.name, ...agent.aliases]);
}

export function requireAgent(agentSet: AgentSet, name: string): AgentEntry & { file: AgentFile } {
  const agent = lookUpAgent(agentSet.agents, name);
  if (!agent) {
    const hint = didYouMean(name, namesOf(agentSet.agents)) || ' "deputy agents" lists them.';
    throw new DeputyError([`There is no agent "${name}".${hint}`, ...agentSet.untrusted].join(" "));
  }
  if ("error" in agent) throw new DeputyError(`Cannot use the agent "${agent.name}". ${agent.error}`);
  if (!agent.file.enabled) throw new DeputyError(`The agent "${agent.name}" is switched off in ${agent.source}.`);
  return agent;
}
