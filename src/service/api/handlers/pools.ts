import * as z from "zod";
import { loadConfig, projectLimitsOf } from "../../../config/config.ts";
import { configPathsOf } from "../../../config/config-paths.ts";
import { poolRule } from "../../../config/schema.ts";
import { DeputyError } from "../../../core/errors.ts";
import type { Caller } from "../../../core/protocol/api.ts";
import type { ProjectLimits } from "../../../core/run/plan.ts";
import { RUNNER_POOLS } from "../../../core/run/runner.ts";
import { didYouMean } from "../../../core/text/suggest.ts";
import { type Pool, poolOf } from "../../../scheduler/pools.ts";
import { steadyNow, wallTimeOf } from "../../../system/clock.ts";
import type { StatePaths } from "../../../system/locations.ts";
import type { Needs } from "../../services.ts";
import type { Handler } from "../call.ts";
import { validate } from "../schemas.ts";

const limitsOfCaller = ({ agentDir }: StatePaths, caller: Caller): ProjectLimits | undefined =>
  projectLimitsOf(loadConfig(configPathsOf(agentDir, caller)));

/** The configured pools, as the caller's project sees them, then each model that has been used. */
function poolsSeenBy(
  { dispatcher, paths, settings }: Needs<"dispatcher" | "paths" | "settings">,
  caller: Caller,
): Pool[] {
  const { capacity } = dispatcher.scheduler;
  dispatcher.refresh();
  const configured = capacity.poolsIn(limitsOfCaller(paths, caller));
  const used = new Set([...capacity.models.keys(), ...capacity.runs.models(), ...capacity.spend.models()]);
  const others = [...used].filter((model) => model !== "" && !configured.some(({ name }) => name === model));
  // A runner's pool is left out until it has been used or changed.
  const isIdle = ({ name, covers }: Pool): boolean =>
    name in RUNNER_POOLS &&
    !(dispatcher.config.pools?.[name] ?? settings.get("pool", name)) &&
    !others.some((model) => covers({ model }));
  return [...configured.filter((pool) => !isIdle(pool)), ...others.sort().map((model) => poolOf(model, {}))];
}

export const pools: Handler<"pools", "dispatcher" | "paths" | "settings"> = (parts, _params, { caller }) => {
  const { scheduler } = parts.dispatcher;
  const { capacity } = scheduler;
  const now = steadyNow();
  return [...Map.groupBy(poolsSeenBy(parts, caller), (pool) => pool.name)].map(([name, alike]) => {
    const pool = alike[0] as Pool;
    const least = (limit: "runs" | "requests" | "dailyCost"): number | undefined =>
      alike.flatMap((one) => one[limit] ?? []).sort((a, b) => a - b)[0];
    const health = capacity.models.get(name);
    const paused =
      health && health.pausedUntil > now
        ? { cause: "capacity", error: "It asked for a pause.", until: health.pausedUntil }
        : undefined;
    const cooldown = health?.closure(now) ?? health?.cooldown(now) ?? paused;
    return {
      name,
      runs: capacity.runs.sum(pool),
      runLimit: least("runs"),
      requests: capacity.requests.sum(pool),
      requestLimit: least("requests"),
      learnedLimit: health?.slots.limit,
      learnedRate: health?.rate.perMinute,
      waiting: scheduler.waitingIn(pool),
      refusals: health?.refusals,
      cooldown: cooldown && {
        cause: cooldown.cause,
        error: cooldown.error,
        until: new Date(wallTimeOf(cooldown.until)).toISOString(),
      },
      spentToday: capacity.spend.sum(pool),
      dailyCost: least("dailyCost"),
    };
  });
};

export const changePool: Handler<"changePool", "dispatcher" | "paths" | "settings"> = (
  parts,
  { name, change, here },
  call,
) => {
  const { dispatcher, settings } = parts;
  const names = poolsSeenBy(parts, call.caller).map((pool) => pool.name);
  const pool = poolOf(name, {});
  const models = [...dispatcher.scheduler.capacity.models].filter(([model]) => pool.covers({ model }));
  const { path: project = "", pools: ofProject = {} } = limitsOfCaller(parts.paths, call.caller) ?? {};
  const { [name]: setHere, ...othersHere } = settings.get("project-pools", project) ?? {};
  if (here && !ofProject[name])
    throw new DeputyError(
      `This project has no trusted config with a pool "${name}". Add it there, or leave out --here.`,
    );

  if (typeof change === "object") {
    const { limits } = validate(z.object({ limits: poolRule }), { limits: change });
    if (name.trim() === "" || name.startsWith("/"))
      throw new DeputyError(`"${name}" cannot be set here. Name a pool or a model.`);
    if (Object.keys(limits).length === 0) throw new DeputyError("Give a limit to set: runs, requests or a daily cost.");
    if (here) settings.set("project-pools", project, { ...othersHere, [name]: { ...setHere, ...limits } });
    else settings.set("pool", name, { ...settings.get("pool", name), ...limits });
  } else if (!names.includes(name) && models.length === 0) {
    throw new DeputyError(`There is no pool "${name}".${didYouMean(name, names) || ' "deputy pools" lists them.'}`);
  }
  if (change === "reset") settings.set("pool", name, undefined);
  if (change === "reset" && setHere) settings.set("project-pools", project, othersHere);
  for (const [, health] of models) {
    if (typeof change === "string") health.clear();
    // A limit on requests that the user sets replaces the learned one.
    if (change === "reset" || (typeof change === "object" && change.requests && !here)) health.learner.forget();
  }
  dispatcher.applyRules();
  dispatcher.decide();
  return pools(parts, {}, call);
};
