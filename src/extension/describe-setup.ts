import { homedir } from "node:os";
import { relative } from "node:path";
import { type ExtensionContext, VERSION } from "@earendil-works/pi-coding-agent";
import type { Deputy, Preview } from "../client/index.ts";
import { messageOf } from "../core/errors.ts";
import { isWithin } from "../core/paths.ts";
import type { AgentListing } from "../core/protocol/setup.ts";
import { POOL_HEADER, poolRow } from "../core/text/describe-setup.ts";
import { table } from "../core/text/table.ts";
import { oneLine } from "../core/text/text.ts";

const indented = (rows: string[][]): string[] =>
  table(rows.map((row) => row.map((cell) => oneLine(cell)))).map((line) => `  ${line}`);

const chainOf = ({ model, thinking, fallbacks }: Preview): string =>
  [thinking ? `${model}:${thinking}` : model, ...fallbacks].join(" → ");

/** Each agent with the models that it would run on now, and its file. */
export async function describeAgents(deputy: Deputy, cwd: string): Promise<string[]> {
  const { agents, warnings } = await deputy.agents();
  const describe = async (agent: AgentListing): Promise<string[]> => {
    const { name, access, model, scope, source, description, error, ignored } = agent;
    const preview = error ? error : await deputy.preview({ agent: name, task: "-" }).catch(messageOf);
    const chain = typeof preview === "string" ? undefined : chainOf(preview);
    const models = model && chain && !chain.startsWith(model) ? `${model} (${chain})` : (chain ?? model);
    const file = isWithin(cwd, source) ? relative(cwd, source) : source.replace(`${homedir()}/`, "~/");
    const details = [description, chain ? "" : String(preview), ...ignored.map((what) => `ignored ${what}`), file];
    return [
      oneLine([name, access, models, scope].filter(Boolean).join(" · ")),
      ...details.filter(Boolean).map((line) => `  ${oneLine(line)}`),
    ];
  };
  return [...(await Promise.all(agents.map(describe))).flat(), ...warnings.map((warning) => `Warning: ${warning}`)];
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
      const preview = await deputy.preview({ agent: name, task: "-" });
      const { model, login } = preview;
      const { source = "" } = modelRegistry.getProviderAuthStatus(model.split("/")[0] ?? "");
      const from =
        login.length === 1 ? `$${login[0]}` : source.replace("stored", "auth.json").replace("_json_", ".json ");
      return [name, `${chainOf(preview)}${from && `, login from ${from}`}`];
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
