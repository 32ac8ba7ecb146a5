import { matchesGlob } from "node:path";
import { createMcpExtension, type ExtensionAPI, type ExtensionFactory } from "@earendil-works/pi-coding-agent";
import { isMcpTool, type Plan } from "../../core/run/plan.ts";
import { didYouMean } from "../../core/text/suggest.ts";

/** A server that `npx` has to download first needs more than Pi's ten seconds, and a worker has no later prompt. */
const STARTUP_WAIT_MS = 60_000;

/**
 * Pi's MCP extension, for a worker. By default Pi offers a server's tools only to codemode scripts, so the tools that the
 * agent names are declared to the model here, and the first prompt waits for their servers.
 */
export function mcpFor({ tools, extensionToolsExcept }: Plan, warn: (text: string) => void): ExtensionFactory {
  const named = tools.filter(isMcpTool);
  const connecting: Promise<unknown>[] = [];
  const offered = new Set<string>();
  return async (pi) => {
    const registerTool: ExtensionAPI["registerTool"] = (tool) => {
      const isUsable = tool.exposure !== "hidden";
      const isNamed = isUsable && named.some((pattern) => matchesGlob(tool.name, pattern));
      if (isUsable) offered.add(tool.name);
      pi.registerTool(isNamed ? { ...tool, exposure: "direct" } : tool);
    };
    const registerPendingNamespace: ExtensionAPI["registerPendingNamespace"] = (namespace, ready) => {
      if (named.some((name) => name.startsWith(`${namespace.name}__`) || name === "mcp__*")) connecting.push(ready);
      pi.registerPendingNamespace(namespace, ready);
    };
    await createMcpExtension({ startupWaitMs: STARTUP_WAIT_MS })({ ...pi, registerTool, registerPendingNamespace });

    pi.on("before_agent_start", async ({ systemPromptOptions: { sections } }) => {
      await Promise.allSettled(connecting);
      // The section lists servers that this worker has no way to call.
      if (!extensionToolsExcept && !tools.some((name) => name === "codemode" || name === "tool_search"))
        delete sections.mcp_servers;
      for (const pattern of named.filter((one) => ![...offered].some((name) => matchesGlob(name, one))))
        warn(
          `No MCP server has the tool ${pattern}.${didYouMean(pattern, [...offered]) || ' "pi mcp list" shows them.'}`,
        );
    });
  };
}
