import { type DailyBudget, TREND_DAYS } from "../../../core/protocol/fleet.ts";
import { DAY_MS } from "../../../core/text/duration.ts";
import type { Pool } from "../../../scheduler/pools.ts";
import { dayOf } from "../../store/history.ts";
import type { Handler } from "../call.ts";

export const trends: Handler<"trends", "dispatcher" | "history" | "runs"> = ({ dispatcher, history, runs }) => {
  const { capacity } = dispatcher.scheduler;
  const now = Date.now();
  const days = Array.from({ length: TREND_DAYS }, (_, place) => dayOf(now - (TREND_DAYS - 1 - place) * DAY_MS));
  dispatcher.refresh();
  // A project's limits are those of its latest run.
  const projects = new Map(runs.store.projectLimitsSince(now - DAY_MS).map((limits) => [limits.path, limits]));
  const budgetsOf = (pools: Pool[], project?: string): DailyBudget[] =>
    pools.flatMap((pool) => {
      const { name, dailyCost } = pool;
      return dailyCost === undefined ? [] : { name, project, dailyCost, spentToday: capacity.spend.sum(pool) };
    });
  const users = capacity.poolsIn(undefined);
  // A project's own pools follow the user's.
  const ofProjects = projects
    .values()
    .flatMap((limits) => budgetsOf(capacity.poolsIn(limits).slice(users.length), limits.path));
  const budgets = [...budgetsOf(users), ...ofProjects];
  return {
    ...{ days, budgets, samples: Object.fromEntries(dispatcher.samples.byModel) },
    spending: history.spendingSince(days[0] ?? ""),
  };
};
