import "./style.css";
import { render, type VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { RunRow } from "../../core/protocol/fleet.ts";
import { callApi, useFleet, useRoute } from "./data.ts";
import { type Filter, FilterBar, filtered } from "./filters.tsx";
import { Empty } from "./parts.tsx";
import { Pools } from "./pools.tsx";
import { RunDetail } from "./run-detail.tsx";
import { Runs } from "./runs.tsx";
import { Timeline } from "./timeline.tsx";

const VIEWS = { "": "Runs", timeline: "Timeline", pools: "Pools and spend" };

function App(): VNode {
  const { rows, failure } = useFleet();
  const route = useRoute();
  const [filter, setFilter] = useState<Filter>({});
  const view = useRef("");
  if (!route.startsWith("run/")) view.current = route in VIEWS ? route : "";

  useEffect(() => {
    addEventListener("keydown", (event) => {
      const field = (event.target as HTMLElement).closest("input:not([type=checkbox]), textarea, select");
      if (event.key === "Escape" && field) (field as HTMLElement).blur();
      if (field || event.ctrlKey || event.metaKey || event.altKey) return;
      const chosen = event.key === "Escape" ? view.current : Object.keys(VIEWS)[Number(event.key) - 1];
      if (chosen !== undefined) location.hash = `/${chosen}`;
      const target = { "/": "#search", ArrowDown: ".row", j: ".row" }[event.key];
      const element = target && !event.defaultPrevented && document.querySelector<HTMLElement>(target);
      if (!element) return;
      event.preventDefault();
      element.focus();
    });
  }, []);

  const count = (predicate: (row: RunRow) => unknown): number => rows?.filter(predicate).length ?? 0;
  const needs = count(({ need }) => need);
  document.title = needs > 0 ? `(${needs}) Deputy` : "Deputy";
  return (
    <>
      <header class="top">
        <b class="brand">Deputy</b>
        <nav>
          {Object.entries(VIEWS).map(([key, label]) => (
            <a key={key} href={`#/${key}`} aria-current={route === key ? "page" : undefined}>
              {label}
            </a>
          ))}
        </nav>
        <span class="tally">
          {needs > 0 && (
            <b>
              {needs.toLocaleString()} {needs === 1 ? "needs" : "need"} you
            </b>
          )}
          <span>{count(({ standing }) => standing === "running")} running</span>
          <span>{count(({ standing }) => standing === "queued").toLocaleString()} queued</span>
        </span>
      </header>
      {failure && (
        <p class="offline" role="alert">
          <b>Disconnected.</b> {failure.message} What you see may be out of date. This page keeps trying.
          {failure.isServiceStopped && (
            <button type="button" onClick={() => callApi("runs").catch(() => {})}>
              Start the service
            </button>
          )}
        </p>
      )}
      <main>{rows && <View route={route} rows={rows} filter={filter} onFilter={setFilter} />}</main>
    </>
  );
}

interface ViewProps {
  route: string;
  rows: RunRow[];
  filter: Filter;
  onFilter(filter: Filter): void;
}

function View({ route, rows, filter, onFilter }: ViewProps): VNode {
  const shown = useMemo(() => filtered(rows, filter), [rows, filter]);
  if (route === "pools") return <Pools />;
  if (route.startsWith("run/")) {
    const row = rows.find(({ id }) => `run/${id}` === route);
    return row ? (
      <RunDetail key={row.id} row={row} />
    ) : (
      <Empty title="There is no such run">It may have been cleaned away.</Empty>
    );
  }
  if (rows.length === 0)
    return (
      <Empty title="No runs yet">
        Start one with <code>deputy run "your task"</code>, or ask Pi to delegate. It appears here at once.
      </Empty>
    );
  const List = route === "timeline" ? Timeline : Runs;
  return (
    <>
      <FilterBar rows={rows} shown={shown.length} filter={filter} onChange={onFilter} />
      {shown.length > 0 ? (
        <List rows={shown} />
      ) : (
        <Empty title="No run matches">
          <button type="button" onClick={() => onFilter({})}>
            Clear the filters
          </button>
        </Empty>
      )}
    </>
  );
}

render(<App />, document.body);
