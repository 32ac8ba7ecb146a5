import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { DeputyError, messageOf } from "../core/errors.ts";
import type { AgentListing } from "../core/protocol/setup.ts";
import { didYouMean } from "../core/text/suggest.ts";
import { cachedReader, stampOf } from "../system/files.ts";
import { packageRoot } from "../system/locations.ts";
import type { ConfigPaths } from "./config-paths.ts";
import { type AgentFile, namesInBrokenFile, parseAgentFile } from "./formats/agent-file.ts";
import { howToTrust } from "./trust.ts";

interface Found {
  name: string;
  aliases: string[];
  scope: AgentListing["scope"];
  source: string;
}

/** A file that cannot be read keeps its name, so that asking for it never gives some other agent. */
export type Agent = Found & ({ file: AgentFile } | { error: string });

export interface AgentSet {
  /** By precedence: the project's, the user's, the built-in ones. */
  agents: Agent[];
  /** Project folders that were passed over. Each run repeats these. */
  untrusted: string[];
  /** Files that were passed over. */
  skipped: string[];
}

const PROJECT_FOLDERS = [".pi/agents", ".agents/agents", ".claude/agents"];
const HOME_FOLDERS = [".agents/agents", ".config/picopi/agents", ".claude/agents"];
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

export function loadAgents(where: ConfigPaths): AgentSet {
  const roster: AgentSet = { agents: [], untrusted: [], skipped: [] };
  const byName = new Map<string, Agent>();
  /** Files without frontmatter. One that has another agent's name was meant to replace it. */
  const unreadable = new Map<string, Agent>();
  const add = (folder: string, scope: Found["scope"]): void => {
    for (const source of markdownFilesIn(folder)) {
      const found = readAgent(source, scope);
      const agent = (found && unreadable.get(nameKey(found.name))) ?? found;
      const winner = agent && byName.get(nameKey(agent.name));
      if (!agent) {
        const error = `${source} has no frontmatter.`;
        unreadable.set(nameKey(stemOf(source)), { name: stemOf(source), aliases: [], scope, source, error });
        if (!/^readme\.md$/i.test(basename(source))) roster.skipped.push(error);
      } else if (!winner) byName.set(nameKey(agent.name), agent);
      else if (scope === "built-in") winner.aliases = [...new Set([...winner.aliases, ...agent.aliases])];
      else if (winner.scope === scope) roster.skipped.push(`${source} has the same name as ${winner.source}.`);
    }
  };

  const userFolders = [join(where.agentDir, "agents"), ...HOME_FOLDERS.map((name) => join(where.home, name))];
  for (const { folder, trusted } of where.projectFolders) {
    const folders = PROJECT_FOLDERS.map((name) => join(folder, name)).filter(
      (path) => stampOf(path) !== "" && !userFolders.some((own) => stampOf(own) === stampOf(path)),
    );
    if (folders.length === 0) continue;
    if (trusted()) for (const path of folders) add(path, "project");
    else roster.untrusted.push(`Ignored the agents in ${folders.join(" and ")}: ${howToTrust(folder)}`);
  }
  for (const folder of userFolders) add(folder, "user");
  add(BUILT_IN, "built-in");
  roster.agents = [...byName.values()];
  return roster;
}

function readAgent(source: string, scope: Found["scope"]): Agent | undefined {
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
    // A folder with a SKILL.md is a skill, and the rest of it is that skill's reading matter.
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

export function namesOf(agents: Agent[]): string[] {
  return agents.flatMap((agent) => [agent.name, ...agent.aliases]);
}

export function requireAgent(roster: AgentSet, name: string): Found & { file: AgentFile } {
  const agent = lookUpAgent(roster.agents, name);
  if (!agent) {
    const hint = didYouMean(name, namesOf(roster.agents)) || ' "deputy agents" lists them.';
    throw new DeputyError([`There is no agent "${name}".${hint}`, ...roster.untrusted].join(" "));
  }
  if ("error" in agent) throw new DeputyError(`Cannot use the agent "${agent.name}". ${agent.error}`);
  if (!agent.file.enabled) throw new DeputyError(`The agent "${agent.name}" is switched off in ${agent.source}.`);
  return agent;
}
