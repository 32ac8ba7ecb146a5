import { globSync } from "node:fs";
import { join } from "node:path";
import { loadConfig } from "../../../config/config.ts";
import { configPathsOf } from "../../../config/config-paths.ts";
import { guardSettingsOf } from "../../../config/guard-settings.ts";
import { listAgents, modelsByAgent } from "../../../config/planning.ts";
import { messageOf } from "../../../core/errors.ts";
import type { Check } from "../../../core/protocol/setup.ts";
import { OTHER_RUNNERS } from "../../../core/run/runner.ts";
import { plural } from "../../../core/text/text.ts";
import { describeConfinement } from "../../../guard/sandbox/confinement.ts";
import { tryOr } from "../../../system/files.ts";
import { requireGit } from "../../../workspace/git/version.ts";
import { hostNeedsOf } from "../../hosts/host-needs.ts";
import { type ChainParts, resolveChain } from "../../hosts/resolve-chain.ts";
import { userGuardsOf } from "../../hosts/user-guards.ts";
import { requireSandbox } from "../../runs/requirements.ts";
import { checkRunner } from "../../runs/runners.ts";
import { Isolation } from "../../workspaces/isolation.ts";
import { gitEnvOf } from "../../workspaces/plan-worktree.ts";
import { rootOf } from "../../workspaces/run-paths.ts";
import { proveSandbox } from "../../workspaces/sandbox-proof.ts";
import type { Handler } from "../call.ts";

/** Checks what a run from this caller would depend on. One failure does not hide the others. */
export const doctor: Handler<"doctor", keyof ChainParts | "workspaces" | "executors"> = async (
  parts,
  _params,
  { caller },
) => {
  const where = configPathsOf(parts.paths.agentDir, caller);
  const plan = { cwd: where.cwd, offline: false, ownProcess: false };
  const checks: Check[] = [];
  const check = async (
    name: string,
    examine: (also: (status: Check["status"], detail: string) => void) => Promise<string>,
  ): Promise<boolean> => {
    const findings: Check[] = [];
    try {
      const detail = await examine((status, finding) => findings.push({ name, status, detail: finding }));
      checks.push({ name, status: "ok", detail }, ...findings);
      return true;
    } catch (error) {
      checks.push({ name, status: "error", detail: messageOf(error) });
      return false;
    }
  };

  const { state } = parts.paths;
  for (const name of globSync("deputy.db.damaged-*", { cwd: state }).filter((one) => !one.endsWith("-shm"))) {
    const detail = `${join(state, name)} is from a damaged store that was rebuilt. Delete it if nothing is missing.`;
    checks.push({ name: "store", status: "warning", detail });
  }

  let logins: string[] = [];
  const hasPi = await check("pi", async () => {
    const { host, release } = await parts.hosts.lease(hostNeedsOf(parts.paths, caller, plan), false);
    release();
    logins = host.hello?.logins ?? [];
    return `${host.hello?.piVersion} at ${host.needs.pi}; its hooks passed the check`;
  });
  const guards = hasPi ? await userGuardsOf(parts, caller, plan) : [];
  if (guards.length > 0) checks.push({ name: "guards", status: "ok", detail: guards.join(", ") });
  const hasLogin =
    hasPi &&
    (await check("logins", async () => {
      const { chain } = await resolveChain(parts, caller, plan, { candidates: [], fallbacks: [] });
      return `${logins.join(", ")}; the default model is ${chain[0].model}`;
    }));

  const hasConfig = await check("config", async (also) => {
    const { layers } = loadConfig(where);
    for (const { path, values } of layers) {
      const idle = ["searchModel", "summaryModel"]
        .filter((key) => key in (values.webSearch ?? {}))
        .map((key) => `webSearch.${key}`);
      if (idle.length > 0) also("warning", `${path}: accepted, but without effect: ${idle.join(", ")}`);
    }
    return layers.map((layer) => layer.path).join(", ") || "none, so the defaults apply";
  });
  if (!hasConfig) return checks;

  const { cwd } = where;
  const { guard, warnings } = guardSettingsOf(loadConfig(where), false);
  const settings = { cwd, guard, workspace: loadConfig(where).config.workspace };
  const hasSandbox = await check("sandbox", async (also) => {
    const confinement = await requireSandbox(
      parts.paths,
      settings,
      caller.env,
      "Runs that need a sandbox are refused.",
    );
    const { detail, gaps } = describeConfinement(confinement, guard);
    for (const gap of [...gaps, ...warnings, ...(guard.sandbox ? [] : ["Workers' shells can do whatever you can."])])
      also("warning", gap);
    const isolation = new Isolation(parts.workspaces, settings, rootOf(cwd, caller.env), caller.env);
    const { options, clone } = await isolation.copying();
    return `${detail}; workspaces from ${options.borrows ? "overlays" : clone ? "clones" : "copies"}`;
  });

  const hasGit = await check("git", () => requireGit(cwd, gitEnvOf(caller)));
  if (hasSandbox && hasGit)
    await check("shell", async (also) => {
      const { results, socketLimit } = await proveSandbox(parts.workspaces, settings, caller);
      if (socketLimit) also("warning", socketLimit);
      const failures = results.flatMap(({ name, failure }) => (failure ? `Failed ${name} (${failure}).` : []));
      if (failures.length > 0) throw new Error(failures.join(" "));
      return `passed ${results.map(({ name }) => name).join(", ")}`;
    });

  for (const executor of parts.executors)
    for (const [name, examine] of Object.entries(executor.healthChecks?.(caller) ?? {})) await check(name, examine);

  const wanted = tryOr([], () => modelsByAgent(where));
  for (const runner of OTHER_RUNNERS)
    checks.push(
      await checkRunner(
        runner,
        caller.env,
        plan.cwd,
        wanted.some((agent) => agent.runner === runner),
      ),
    );

  await check("agents", async (also) => {
    const { agents, warnings } = listAgents(where);
    for (const warning of warnings) also("warning", warning);
    for (const { name, error, ignored } of agents) {
      if (error) also("error", error);
      if (ignored.length > 0) also("warning", `${name}: ignored ${ignored.join(" ")}`);
    }
    const findings: Check[] = [];
    for (const { name, runner, models } of hasLogin ? modelsByAgent(where, parts.settings.presetIn(where.cwd)) : []) {
      if (runner) continue;
      await resolveChain(parts, caller, plan, models).then(
        (resolved) =>
          findings.push(...resolved.warnings.map((detail) => ({ name, status: "warning" as const, detail }))),
        (failure) => findings.push({ name, status: "error", detail: messageOf(failure) }),
      );
    }
    // One setting can affect hundreds of agents, so they share a line.
    for (const [detail, same] of Map.groupBy(findings, (finding) => finding.detail))
      also(same[0]?.status ?? "error", `${same.map(({ name }) => name).join(", ")}: ${detail}`);
    return `${plural(agents.length, "agent")}, ${agents.filter((agent) => agent.scope === "built-in").length} built in`;
  });
  return checks;
};
