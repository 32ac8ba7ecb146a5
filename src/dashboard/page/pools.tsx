import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { PoolSample } from "../../core/protocol/fleet.ts";
import type { PoolStatus } from "../../core/protocol/setup.ts";
import { formatDuration } from "../../core/text/duration.ts";
import type { PoolsAndTrends } from "../routes.ts";
import { COLOURS, Plot, solid } from "./chart.tsx";
import { callApi, usePolling } from "./data.ts";
import { Empty } from "./parts.tsx";
import { Meter, Spend } from "./spend.tsx";

const LONGEST_SHOWN_MS = 3_600_000;
const TABLE_ROWS = 600;

export function Pools(): VNode | null {
  const [data, setData] = useState<PoolsAndTrends>();
  const failure = usePolling(async () => setData(await callApi("pools")), 1000);
  if (!data) return failure ? <Empty title="The pools cannot be shown">{failure.message}</Empty> : null;
  const used = Object.entries(data.samples).filter(([, samples]) => samples.some(({ peak }) => peak > 0));
  return (
    <div class={failure ? "cards stale" : "cards"}>
      {failure && <p class="panel card error">These figures are out of date. {failure.message}</p>}
      <Spend {...data} />
      {used.map(([model, samples]) => (
        <ModelRequests
          key={model}
          model={model}
          samples={samples}
          pool={data.pools.find(({ name }) => name === model)}
        />
      ))}
      {used.length === 0 && (
        <section class="panel">
          <Empty title="No requests yet">Each model gets a chart here once a run has used it.</Empty>
        </section>
      )}
      <section class="panel card">
        <h2>Limits</h2>
        {data.pools.map(({ name, runs, runLimit, requests, requestLimit }) => [
          limitMeter(name, runs, runLimit, "runs"),
          limitMeter(name, requests, requestLimit, "requests"),
        ])}
      </section>
    </div>
  );
}

function limitMeter(pool: string, used: number, limit: number | undefined, unit: string): VNode | null {
  if (limit === undefined) return null;
  return <Meter label={pool} used={used} limit={limit} caption={`${used} of ${limit} ${unit}`} />;
}

function ModelRequests({ model, samples, pool }: { model: string; samples: PoolSample[]; pool?: PoolStatus }): VNode {
  const now = Date.now();
  const from = Math.max(now - LONGEST_SHOWN_MS, Math.min(now - 20_000, samples[0]?.at ?? now));
  const last = samples.at(-1);
  // A sample shows its peak for its own second, and then what was left in flight.
  const requests = samples.flatMap(({ at, peak, requests: y }, index) => [
    { x: at, y: peak },
    ...(at + 1000 < (samples[index + 1]?.at ?? now) ? [{ x: at + 1000, y }] : []),
  ]);
  const limit = [...samples, { ...last, at: now }].map(({ at, learnedLimit }) => ({ x: at, y: learnedLimit ?? null }));
  // The first sample only gives the total so far, unless it is the model's first.
  const refusedIn = (index: number): number =>
    (samples[index]?.refusals ?? 0) - (samples[index - 1]?.refusals ?? ((samples[0]?.at ?? 0) < from ? Infinity : 0));
  const refusals = samples.map(({ at }, index) => ({ x: at + 500, y: refusedIn(index) })).filter(({ y }) => y > 0);
  const line = { stepped: true, pointRadius: 0, borderWidth: 2 };
  const area = { fill: true, borderColor: COLOURS.blue, backgroundColor: `${COLOURS.blue}30` };
  const datasets = [
    { label: "Refusals", data: refusals, ...solid(COLOURS.red), showLine: false, pointRadius: 3 },
    { label: "Learned limit", data: limit, ...line, ...solid(COLOURS.amber), borderDash: [5, 4] },
    { label: "Requests in flight", data: [...requests, { x: now, y: last?.requests }], ...line, ...area },
  ];
  const clock = (time: unknown): string => new Date(Number(time)).toLocaleTimeString();
  const learned = [
    pool?.learnedLimit && `learned limit ${pool.learnedLimit}`,
    pool?.learnedRate && `learned rate ${pool.learnedRate}/min`,
  ].filter(Boolean);
  const facts = [
    `${pool?.requests ?? 0} in flight`,
    `${pool?.waiting ?? 0} waiting`,
    `${pool?.refusals ?? 0} refused`,
    ...(learned.length > 0 ? learned : ["no limit learned"]),
  ];
  return (
    <section class="panel card">
      <h2>
        {model} <small>{facts.join(" · ")}</small>
      </h2>
      {pool?.cooldown && (
        <p class="warning">
          Cooling down for {formatDuration(Date.parse(pool.cooldown.until) - now)} ({pool.cooldown.cause}):{" "}
          {pool.cooldown.error}
        </p>
      )}
      <Plot
        label={`Requests to ${model} over time`}
        table={() => [
          ["Time", "Most in flight", "Learned limit", "Refusals"],
          ...samples
            .map(({ at, peak, learnedLimit = "–" }, index) =>
              [clock(at), peak, learnedLimit, Math.max(0, refusedIn(index))].map(String),
            )
            .reverse()
            .slice(0, TABLE_ROWS),
        ]}
        config={{
          type: "line",
          data: { datasets },
          options: {
            interaction: { mode: "nearest", intersect: false },
            plugins: { tooltip: { callbacks: { title: ([point]) => clock(point?.parsed.x) } } },
            scales: {
              x: {
                type: "linear",
                min: from,
                max: now,
                grid: { display: false },
                ticks: { callback: clock, maxTicksLimit: 5, includeBounds: false, maxRotation: 0 },
              },
              y: { beginAtZero: true, grace: 1, ticks: { precision: 0, maxTicksLimit: 6 } },
            },
          },
        }}
      />
    </section>
  );
}
