import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type Spending, TREND_DAYS, type Trends } from "../../core/protocol/fleet.ts";
import { EVERY_RUN } from "../../core/run/plan.ts";
import { formatCost } from "../../core/text/describe-run.ts";
import { COLOURS, Plot, solid } from "./chart.tsx";
import { projectName } from "./filters.tsx";

const { red, ...OTHERS } = COLOURS;
const SERIES = Object.values(OTHERS);

const costOf = (rows: Spending[]): number => rows.reduce((sum, { cost }) => sum + cost, 0);

interface MeterProps {
  label: string;
  used: number;
  limit: number;
  caption: string;
}

export function Meter({ label, used, limit, caption }: MeterProps): VNode {
  return (
    <div class={used >= limit ? "meter full" : "meter"}>
      <span>{label}</span>
      <progress value={Math.min(used, limit)} max={limit} aria-label={label} />
      <span class="figure">{caption}</span>
    </div>
  );
}

export function Spend({ spending, budgets, days }: Trends): VNode {
  const [by, setBy] = useState<"model" | "agent">("model");
  const groups = [...Map.groupBy(spending, (row) => row[by])].sort(([, a], [, b]) => costOf(b) - costOf(a));
  const costOn = (day: string | undefined, rows: Spending[]): number => costOf(rows.filter((row) => row.day === day));
  const overall = budgets.find(({ name, project }) => name === EVERY_RUN && !project)?.dailyCost;
  const budgetLine = {
    type: "line" as const,
    label: "Daily budget",
    data: days.map(() => overall),
    stack: "budget",
    ...solid(red),
    borderDash: [5, 4],
    borderWidth: 2,
    pointRadius: 0,
  };
  // No colour is used twice, so the cheapest share the last one. The table has them all.
  const rest = groups.length > SERIES.length ? groups.slice(SERIES.length - 1) : [];
  const others = rest.length > 0 ? [[`${rest.length} others`, rest.flatMap(([, rows]) => rows)] as const] : [];
  const bars = [...groups.slice(0, groups.length - rest.length), ...others].map(([label, rows], index) => ({
    label,
    data: days.map((day) => costOn(day, rows)),
    ...solid(SERIES[index] ?? ""),
  }));
  const table = (): string[][] => {
    const paid = days.filter((day) => costOn(day, spending) > 0).reverse();
    const rowOf = ([label, rows]: [string, Spending[]]): string[] => [
      label,
      ...[costOf(rows), ...paid.map((day) => costOn(day, rows))].map((cost) => formatCost(cost)),
    ];
    return [[by, "Total", ...paid.map((day) => day.slice(5))], ...groups.map(rowOf), rowOf(["All", spending])];
  };
  const today = costOn(days.at(-1), spending);
  return (
    <>
      <section class="panel card">
        <h2>
          Cost by day{" "}
          <small>
            {formatCost(costOf(spending))} in {TREND_DAYS} UTC days
          </small>
          <span class="switch">
            {(["model", "agent"] as const).map((key) => (
              <button key={key} type="button" aria-pressed={by === key} onClick={() => setBy(key)}>
                By {key}
              </button>
            ))}
          </span>
        </h2>
        <Plot
          label={`Cost by day and ${by}`}
          table={table}
          config={{
            type: "bar",
            data: {
              labels: days.map((day) => day.slice(5)),
              datasets: [...(overall === undefined ? [] : [budgetLine]), ...bars],
            },
            options: {
              scales: {
                x: { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 16 } },
                y: {
                  stacked: true,
                  beginAtZero: true,
                  grace: "5%",
                  ticks: { callback: (cost) => formatCost(Number(cost)), maxTicksLimit: 6 },
                },
              },
            },
          }}
        />
      </section>
      <section class="panel card">
        <h2>
          Today <small>{formatCost(today)}</small>
        </h2>
        <h3>Daily budgets</h3>
        {budgets.map(({ name, project, spentToday, dailyCost }) => (
          <Meter
            key={`${project} ${name}`}
            label={project ? `${name}, in ${projectName(project)}` : name}
            used={spentToday}
            limit={dailyCost}
            caption={`${formatCost(spentToday)} of ${formatCost(dailyCost)}`}
          />
        ))}
        {budgets.length === 0 && (
          <p class="hint">
            None is set. Set one with <code>deputy pools set all --daily-cost 5</code>
          </p>
        )}
        {today > 0 && <h3>By {by}</h3>}
        {groups
          .map(([label, rows]) => [label, costOn(days.at(-1), rows)] as const)
          .filter(([, cost]) => cost > 0)
          .map(([label, cost]) => (
            <div key={label} class="meter">
              <span>{label}</span>
              <progress value={cost} max={today} aria-label={label} />
              <span class="figure">{formatCost(cost)}</span>
            </div>
          ))}
      </section>
    </>
  );
}
