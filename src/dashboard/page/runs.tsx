import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { NEEDS, type RunRow } from "../../core/protocol/fleet.ts";
import { formatCost } from "../../core/text/describe-run.ts";
import { formatDuration } from "../../core/text/duration.ts";
import { projectName } from "./filters.tsx";
import { Badge, RunList } from "./parts.tsx";

const scrollState = { top: 0 };

function rankOf({ need, standing }: RunRow): number {
  if (need) return NEEDS.indexOf(need);
  return NEEDS.length + (standing === "running" ? 0 : standing === "queued" ? 1 : 2);
}

export function Runs({ rows }: { rows: RunRow[] }): VNode {
  const sorted = useMemo(() => rows.toSorted((a, b) => rankOf(a) - rankOf(b) || b.createdAt - a.createdAt), [rows]);
  return (
    <section class="panel runs">
      <div class="head" aria-hidden="true">
        <span>State</span>
        <span>Task</span>
        <span class="wide">Agent and model</span>
        <span class="wide">Project</span>
        <span class="figure wide">Turns</span>
        <span class="figure">Time and cost</span>
      </div>
      <RunList rows={sorted} rowHeight={52} scrollState={scrollState} draw={(row) => <Row row={row} />} />
    </section>
  );
}

function Row({ row }: { row: RunRow }): VNode {
  return (
    <>
      <span class={row.need && "needs"}>
        <Badge word={row.need ?? row.standing} />
      </span>
      <span>
        <b>
          {row.name && <i>{row.name}</i>}
          {row.task}
        </b>
        <small>
          <code>{row.id}</code>{" "}
          {row.detail ?? (row.need ? `${row.standing}, and its changes wait for you` : whenOf(row))}
        </small>
      </span>
      <span class="wide">
        {row.agent}
        <small>{row.model}</small>
      </span>
      <span class="wide" title={row.project}>
        {projectName(row.project)}
      </span>
      <span class="figure wide">{row.turns}</span>
      <span class="figure">
        {row.standing === "queued" && row.turns === 0 ? "–" : formatDuration(row.elapsedMs)}
        <small>{formatCost(row.cost)}</small>
      </span>
    </>
  );
}

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const whenOf = ({ endedAt, createdAt }: RunRow): string => WHEN.format(endedAt ?? createdAt);
