import { fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

/** An MCP server such as a user would have, with a tool that reads and one that does not say. */
serveStdio(() => {
  const server = new McpServer({ name: "docs", version: "1" }, { capabilities: { tools: {} } });
  const inputSchema = fromJsonSchema({ type: "object", properties: {} });
  const answering = (text) => () => ({ content: [{ type: "text", text }] });
  server.registerTool("get-item", { inputSchema, annotations: { readOnlyHint: true } }, answering("the item"));
  server.registerTool("delete-item", { inputSchema }, answering("deleted"));
  return server;
});
