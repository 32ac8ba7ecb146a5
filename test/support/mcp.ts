import { pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { onTestFinished } from "vitest";
import { DEPUTY } from "./world.ts";

/** The server gets no variable but HOME, and one that keeps Pi off the network. `roots` gives the client's folders. */
export async function connectTo(world, { cwd = world.project, roots, elicit, protocol } = {}) {
  const client = new Client(
    { name: "test", version: "1" },
    {
      capabilities: { ...(roots && { roots: {} }), ...(elicit && { elicitation: { form: {} } }) },
      ...(protocol && { versionNegotiation: { mode: { pin: protocol } } }),
    },
  );
  if (elicit) client.setRequestHandler("elicitation/create", ({ params }) => elicit(params));
  if (roots)
    client.setRequestHandler("roots/list", () => ({
      roots: roots().map((path) => ({ uri: pathToFileURL(path).href })),
    }));
  const args = ["-i", `HOME=${world.home}`, "PI_OFFLINE=1", process.execPath, DEPUTY, "mcp"];
  await client.connect(new StdioClientTransport({ command: "/usr/bin/env", args, cwd }));
  onTestFinished(() => client.close());
  const call = async (args, options) => {
    const result = await client.callTool({ name: "delegate", arguments: args }, options);
    const forms = [result.content[0].text, JSON.stringify(result.structuredContent ?? "")];
    return { ...result, text: forms[0], forms, bytes: Math.max(...forms.map((form) => Buffer.byteLength(form))) };
  };
  return { client, call };
}
