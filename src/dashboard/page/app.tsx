import "./style.css";
import { render, type VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { RunRow } from "../../core/protocol/fleet.ts";
import { plural } from "../../core/text/text.ts";
import { type Actions, useActions } from "./actions.tsx";
import { type Filter, linkTo, useAddress } from "./address.ts";
import { useFleet } from "./data.ts";
import { FilterBar, useFiltered } from "./filters.tsx";
import { ignoreDoubleClicks, keepFocus, listenToKeys } from "./keyboard.ts";
import { Notices } from "./notices.tsx";
import { Empty } from "./parts.tsx";
import { Pools } from "./pools.tsx";
import { RunDetail } from "./run-detail.tsx";
import { Runs } from "./runs.tsx";
import { Timeline } from "./timeline.tsx";

const VIEWS = { "": "Runs", timeline: "Timeline", pools: "Pools and spend" };

function App(): VNode {
  const fleet = useFleet();
  const { rows, failure } = fleet;
  const address = useAddress();
  const { route } = address;
  const bulk = useActions(true);
  const main = useRef<HTMLElement>(null);
  const view = useRef("");
  if (!route.startsWith("run/")) view.current = route in VIEWS ? route : "";

  useEffect(() => {
    keepFocus();
    ignoreDoubleClicks();
    listenToKeys((key) => {
      const chosen = key === "Escape" ? view.current : Object.keys(VIEWS)[Number(key) - 1];
      if (chosen !== undefined) location.hash = linkTo(chosen);
    });
  }, []);
  // The keys that scroll need the focus inside the view.
  useLayoutEffect(() => {
    main.current?.scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement)) main.current?.focus();
  }, [route]);

  const count = (predicate: (row: RunRow) => unknown): number => rows?.filter(predicate).length ?? 0;
  const needs = count(({ need }) => need);
  const asking = useMemo(() => rows?.filter(({ need }) => need === "asking") ?? [], [rows]);
  document.title = `${asking.length > 0 ? `${plural(asking.length, "question")} · ` : needs > 0 ? `(${needs}) ` : ""}Deputy`;
  return (
    <>
      <header class="top">
        <b class="brand">Deputy</b>
        <nav>
          {Object.entries(VIEWS).map(([key, label]) => (
            <a key={key} href={linkTo(key)} aria-current={route === key ? "page" : undefined}>
              {label}
            </a>
          ))}
        </nav>
        <span class="tally">
          {needs > 0 && (
            <a href={linkTo("", { need: "any" })}>
              {needs.toLocaleString()} {needs === 1 ? "needs" : "need"} you
            </a>
          )}
          <span>{count(({ standing }) => standing === "running")} running</span>
          <span>{count(({ standing }) => standing === "queued").toLocaleString()} queued</span>
        </span>
      </header>
      <Notices fleet={fleet} asking={asking.filter(({ id }) => route !== `run/${id}`)} bulk={bulk} />
      <main ref={main} tabIndex={-1} class={failure && "stale"}>
        {rows && <View {...address} rows={rows} bulk={bulk} heardAt={failure && fleet.heardAt} />}
      </main>
    </>
  );
}

interface ViewProps {
  route: string;
  rows: RunRow[];
  filter: Filter;
  setFilter(filter: Filter): void;
  bulk: Actions;
  /** Set while the service does not answer: when it last did. */
  heardAt: number | undefined;
}

function View({ route, rows, filter, setFilter, bulk, heardAt }: ViewProps): VNode {
  const shown = useFiltered(rows, filter);
  if (route === "pools") return <Pools />;
  if (route.startsWith("run/")) {
    const row = rows.find(({ id }) => `run/${id}` === route);
    return row ? (
      <RunDetail key={row.id} row={row} rows={rows} />
    ) : (
      <Empty title="There is no such run">It may have been discarded or cleaned away.</Empty>
    );
  }
  if (rows.length === 0)
    return (
      <Empty title="No runs yet">
        Start one with <code>deputy run "your task"</code>, or ask Pi to delegate. It appears here at once.
      </Empty>
    );
  return (
    <>
      <FilterBar rows={rows} shown={shown.length} filter={filter} onChange={setFilter} />
      {shown.length === 0 ? (
        <Empty title="No run matches">
          <button type="button" onClick={() => setFilter({})}>
            Clear the filters
          </button>
        </Empty>
      ) : route === "timeline" ? (
        <Timeline rows={shown} now={heardAt ?? Date.now()} />
      ) : (
        <Runs rows={shown} all={rows} isFlat={Object.keys(filter).some((key) => key !== "project")} bulk={bulk} />
      )}
    </>
  );
}

render(<App />, document.body);
