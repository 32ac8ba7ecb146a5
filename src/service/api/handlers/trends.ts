import { type DailyBudget, TREND_DAYS } from "../../../core/protocol/fleet.ts";
import type { ProjectLimits } from "../../../core/run/plan.ts";
import { poolOf } from "../../../scheduler/pools.ts";
import { dayOf } from "../../store/history.ts";
import type { Handler } from "../call.ts";

const DAY_MS = 86_400_000;

export const trends: Handler<"trends", "dispatcher" | "history" | "runs"> = ({ dispatcher, history, runs }) => {
  const { capacity } = dispatcher.scheduler;
  const now = Date.now();
  const days = Array.from({ length: TREND_DAYS }, (_, place) => dayOf(now - (TREND_DAYS - 1 - place) * DAY_MS));
  dispatcher.refresh();
  // A project's limits are those of its latest run.
  const projects = new Map(runs.store.projectLimitsSince(now - DAY_MS).map((limits) => [limits.path, limits]));
  const poolsOf = ({ path, pools = {} }: ProjectLimits) =>
    Object.entries(pools).map(([name, rule]) => ({ ...poolOf(name, rule), project: path }));
  const budgets = [...capacity.poolsIn(undefined), ...projects.values().flatMap(poolsOf)].flatMap(
    (pool): DailyBudget[] => {
      const { name, dailyCost } = pool;
      const project = "project" in pool ? String(pool.project) : undefined;
      return dailyCost === undefined ? [] : [{ name, project, dailyCost, spentToday: capacity.spend.sum(pool) }];
    },
  );
  return {
    ...{ days, budgets, samples: Object.fromEntries(dispatcher.samples.byModel) },
    spending: history.spendingSince(days[0] ?? ""),
  };
};
