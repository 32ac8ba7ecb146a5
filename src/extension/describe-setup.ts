import { type ExtensionContext, VERSION } from "@earendil-works/pi-coding-agent";
import type { Deputy } from "../client/index.ts";
import { messageOf } from "../core/errors.ts";
import { POOL_HEADER, poolRow } from "../core/text/describe-setup.ts";
import { table } from "../core/text/table.ts";
import { oneLine } from "../core/text/text.ts";

const indented = (rows: string[][]): string[] =>
  table(rows.map((row) => row.map((cell) => oneLine(cell)))).map((line) => `  ${line}`);

export async function describeAgents(deputy: Deputy): Promise<string[]> {
  const { agents, warnings } = await deputy.agents();
  const lines = agents.flatMap(({ name, access, model, scope, description, error, ignored }) => [
    [name, access, model, scope].filter(Boolean).join(" · "),
    ...[error ?? description, ...ignored.map((what) => `ignored ${what}`)].map((line) => `  ${oneLine(line)}`),
  ]);
  return [...lines, ...warnings.map((warning) => `Warning: ${warning}`)];
}

/** Versions, limits, pools, and what each agent would run on. */
export async function describeSetup(deputy: Deputy, { modelRegistry }: ExtensionContext): Promise<string[]> {
  const [{ agents }, limits, pools, checks] = await Promise.all([
    deputy.agents(),
    deputy.parentLimits(),
    deputy.pools(),
    deputy.doctor(),
  ]);
  const agentRow = async ({ name }: { name: string }): Promise<string[]> => {
    try {
      const { model, thinking, fallbacks, login } = await deputy.preview({ agent: name, task: "-" });
      const { source = "" } = modelRegistry.getProviderAuthStatus(model.split("/")[0] ?? "");
      const from =
        login.length === 1 ? `$${login[0]}` : source.replace("stored", "auth.json").replace("_json_", ".json ");
      const chain = [thinking ? `${model}:${thinking}` : model, ...fallbacks].join(" → ");
      return [name, `${chain}${from && `, login from ${from}`}`];
    } catch (error) {
      return [name, messageOf(error)];
    }
  };
  const { version, pid } = await deputy.serviceStatus();
  return [
    `Deputy ${version}, service ${pid}, Pi ${VERSION}, Node ${process.versions.node}`,
    ...indented(checks.map(({ name, status, detail }) => [name, status === "ok" ? detail : `${status}: ${detail}`])),
    "Limits of this conversation",
    `  ${limits.maxDelegationsPerTurn} runs for each prompt, ${limits.maxParallel} at once`,
    "Pools",
    ...indented([POOL_HEADER, ...pools.map((pool) => poolRow(pool, Date.now()))]),
    "Agents",
    ...indented(await Promise.all(agents.map(agentRow))),
  ];
}
