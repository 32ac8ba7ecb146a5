import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { RunRow } from "../../core/protocol/fleet.ts";
import type { Run } from "../../core/run/run.ts";
import { describeEffort } from "../../core/text/describe-run.ts";
import { ActionButton, Outcome, useActions } from "./actions.tsx";
import { linkTo } from "./address.ts";
import { Candidates } from "./candidates.tsx";
import { Changes } from "./changes.tsx";
import { Composer } from "./composer.tsx";
import { isLive, useFetched } from "./data.ts";
import { Findings } from "./findings.tsx";
import { Badge, Empty } from "./parts.tsx";
import { LiveTranscript } from "./transcript.tsx";

export function RunDetail({ row, rows }: { row: RunRow; rows: RunRow[] }): VNode | null {
  const { id } = row;
  const members = useMemo(() => (row.kind ? rows.filter(({ group }) => group === id) : []), [rows]);
  const states = members.flatMap(({ changes }) => changes ?? []);
  // A whole run is large, so it is fetched only when its row has changed.
  const stamp = [row.standing, row.turns, row.endedAt, row.detail, row.changes, isLive(row) || [row.seq, states]];
  const { value: run, failure } = useFetched<Run>(`runs/${id}`, stamp);
  const actions = useActions();
  const landing = useActions();
  if (!run) return failure ? <Empty title="This run cannot be shown now">{failure.message}</Empty> : null;

  const button = (action: string, label: string, kind?: string): VNode => (
    <ActionButton key={action} actions={actions} path={`runs/${id}/${action}`} kind={kind}>
      {label}
    </ActionButton>
  );
  const isDone = row.standing === "done";
  const model = run.node ? `${row.model} at ${run.node}` : row.model;
  const facts = [id, row.agent, model, describeEffort(row.turns, row.elapsedMs, row.cost), run.cwd];
  const parent = rows.find((other) => other.id === (row.group ?? row.stackedOn));
  const isUndone = run.flow && states.includes("undone") && !states.includes("applied");
  const hasChanges = run.state === "ended" && Boolean(run.changed?.length);

  return (
    <div class="run-detail">
      <header>
        <div class="title">
          <h1>
            <Badge word={row.standing} /> {(row.name ?? row.batch) && `${row.name ?? row.batch}: `}
            {row.task}
          </h1>
          <small>
            {facts.join(" · ")}
            {parent && ` · ${row.group ? "part of" : "builds on"} `}
            {parent && <a href={linkTo(`run/${parent.id}`)}>{parent.name ?? parent.id}</a>}
          </small>
        </div>
        {row.need && row.need !== "asking" && (
          <ActionButton actions={actions} path="dismiss" text={id}>
            Dismiss
          </ActionButton>
        )}
        {isLive(row) && row.standing !== "queued" && !run.flow && button("wrap", "Wrap up")}
        {isLive(row) && button("cancel", "Cancel", "danger")}
      </header>
      <Outcome actions={actions} />
      {run.contest && <Candidates contest={run.contest} members={members} />}
      <div class={hasChanges ? "halves reviewing" : "halves"}>
        <div class="panel talk">
          <LiveTranscript row={row} task={run.task} />
          {row.detail && (
            <p class={`now ${isDone ? "partial" : row.standing}`}>
              {run.state === "asking" ? run.question : row.detail}
            </p>
          )}
          {run.flow ? !isLive(row) && !isDone && button("resume", "Resume") : <Composer row={row} actions={actions} />}
        </div>
        <div class="findings">
          <Findings run={run} />
          {run.state === "ended" && hasChanges && !run.contest && (
            <Changes run={run} actions={landing} isUndone={isUndone} />
          )}
        </div>
      </div>
    </div>
  );
}
