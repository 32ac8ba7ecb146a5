import type { RunSettings } from "../core/protocol/api.ts";
import { WEB_TOOLS } from "../core/protocol/web.ts";
import { ALL_INSTALLED, isMcpTool, type Plan, type Selection, selectsAny } from "../core/run/plan.ts";
import { REPORT_TOOL } from "../core/run/report.ts";
import type { AgentFile } from "./formats/agent-file.ts";
import { chooseTools, mcpToolName, parseTools, splitNames } from "./formats/tool-list.ts";
import type { AgentConfig, Inherit } from "./schema.ts";
import { accessOf, DELEGATING_TOOLS, toolsBeyond } from "./tools.ts";

type Abilities = Pick<
  Plan,
  "access" | "tools" | "extensions" | "skills" | "extensionToolsExcept" | "readOnlyExcept" | "deniedMcpTools"
>;

interface Sources {
  file: AgentFile;
  agentConfig: AgentConfig;
  /** The config's switch for all agents. */
  inherit: Inherit | undefined;
  call?: RunSettings & { readOnly?: boolean };
  hasNetwork?: boolean;
}

type Part = "skills" | "extensions" | "mcp";

const partOf = (inherit: Inherit | undefined, part: Part): boolean | string[] | undefined =>
  typeof inherit === "object" ? inherit[part] : inherit;

const union = (a: Selection, b: Selection): Selection =>
  a === "all" || b === "all" ? "all" : [...new Set([...a, ...b])];

/** A worker's tools, extensions and skills. `refused` are the tools in the config that it does not get, with the reasons. */
export function abilitiesOf(sources: Sources): Abilities & { refused: string[] } {
  const { file, agentConfig, call = {}, hasNetwork = true } = sources;
  const added = inheritedBy(sources);
  const hasExtensions = selectsAny(union(file.extensions, added.extensions));
  const { tools: configured, refused } =
    agentConfig.tools === undefined
      ? { tools: file.tools, refused: [] }
      : parseTools(splitNames(agentConfig.tools), hasExtensions);
  const asked = call.tools && splitNames(call.tools);
  const named = asked ? chooseTools(configured, asked, hasExtensions) : configured;

  // A worker without tools gets nothing of the user's, and a call that replaces the tools gets only those.
  const inherited = accessOf(named) === "none" ? { skills: [], extensions: [], mcpTools: [] } : added;
  const isListClosed = asked?.some((name) => !/^[+-]/.test(name));
  const withheld = [...(call.readOnly ? toolsBeyond("read") : []), ...(hasNetwork ? [] : WEB_TOOLS)];
  const tools = [...new Set([...named, ...(isListClosed ? [] : inherited.mcpTools)])].filter(
    (tool) => !withheld.includes(tool),
  );
  if ((call.packet ?? call.schema) !== undefined && !tools.includes(REPORT_TOOL)) tools.push(REPORT_TOOL);
  const access = accessOf(tools);
  const extensions = union(file.extensions, [...inherited.extensions, ...(tools.some(isMcpTool) ? ["mcp"] : [])]);

  const takesOwn = file.takesExtensionTools && !asked && !call.readOnly && agentConfig.tools === undefined;
  const takesInherited = !isListClosed && inherited.extensions.length > 0;
  // Extensions work outside the sandbox, so the switch for all agents must not let a reader change things.
  const isByName = partOf(agentConfig.inherit, "extensions") || partOf(agentConfig.inherit, "mcp");
  const mustOnlyRead = access === "read" && selectsAny(extensions) && !takesOwn && (call.readOnly || !isByName);
  const deniedMcpTools = file.denied.filter(isMcpTool);
  return {
    ...{ access, tools, extensions, refused },
    skills: union(file.skills, inherited.skills),
    extensionToolsExcept: takesOwn || takesInherited ? [...file.denied, ...withheld, ...DELEGATING_TOOLS] : undefined,
    readOnlyExcept: mustOnlyRead ? named : undefined,
    deniedMcpTools: deniedMcpTools.length > 0 ? deniedMcpTools : undefined,
  };
}

/** What `inherit` adds to the agent's file. The agent's own entry wins over the switch for all agents. */
function inheritedBy({ agentConfig, inherit, hasNetwork = true }: Sources): {
  skills: Selection;
  extensions: string[];
  mcpTools: string[];
} {
  const [skills = [], extensions = [], mcp = []] = (["skills", "extensions", "mcp"] as const).map((part): Selection => {
    // An extension or an MCP server would be a way round a closed network.
    const general = hasNetwork || part === "skills" ? partOf(inherit, part) : false;
    const value = partOf(agentConfig.inherit, part) ?? general;
    return value === true ? "all" : value || [];
  });
  return {
    skills,
    extensions: [
      ...(extensions === "all" ? [ALL_INSTALLED] : extensions),
      ...(mcp === "all" ? ["mcp", "codemode", "tool-search"] : []),
    ],
    mcpTools: mcp === "all" ? [] : mcp.flatMap((server) => mcpToolName(`mcp:${server}`) ?? []),
  };
}
