import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../../core/errors.ts";
import type { RunRow } from "../../core/protocol/fleet.ts";
import type { Run } from "../../core/run/run.ts";
import { describeEffort } from "../../core/text/describe-run.ts";
import type { ActionResult } from "../routes.ts";
import { callApi, isLive, usePolling } from "./data.ts";
import { Findings } from "./findings.tsx";
import { Badge, Empty } from "./parts.tsx";
import { LiveTranscript } from "./transcript.tsx";

const RECEIPT_MS = 6000;

export function RunDetail({ row }: { row: RunRow }): VNode | null {
  const [run, setRun] = useState<Run>();
  const [outcome, setOutcome] = useState<ActionResult>();
  const [isBusy, setBusy] = useState(false);
  const fetched = useRef("");

  // A whole run is large, so it is fetched only when its row has changed.
  const failure = usePolling(async () => {
    const stamp = JSON.stringify([row.standing, row.turns, row.need, row.endedAt, row.detail, outcome]);
    if (stamp !== fetched.current) setRun(await callApi(`runs/${row.id}`));
    fetched.current = stamp;
  }, 200);
  useEffect(() => {
    const timer = outcome && !outcome.isError ? setTimeout(() => setOutcome(undefined), RECEIPT_MS) : undefined;
    return () => clearTimeout(timer);
  }, [outcome]);
  if (!run) return failure ? <Empty title="This run cannot be shown now">{failure.message}</Empty> : null;

  const act = async (action: string, text = ""): Promise<boolean> => {
    if (isBusy) return false;
    setBusy(true);
    const result = await callApi<ActionResult>(`runs/${row.id}/${action}`, text).catch((error) => ({
      note: messageOf(error),
      isError: true,
    }));
    setBusy(false);
    setOutcome(result);
    return !result.isError;
  };
  const button = (action: string, label: string, kind?: string): VNode => (
    <button key={action} type="button" class={kind} aria-disabled={isBusy} onClick={() => act(action)}>
      {label}
    </button>
  );
  // These buttons go beside the diff, so that they never appear under a pointer that has just pressed Cancel.
  const isDone = row.standing === "done";
  const changeButtons = run.unapplied
    ? [
        run.batch && button("apply-batch", "Apply its whole batch"),
        button(run.needsForce ? "force-apply" : "apply", isDone ? "Apply" : "Apply anyway", isDone ? "primary" : ""),
      ]
    : run.applied && button("undo", "Undo");
  const model = run.node ? `${row.model} at ${run.node}` : row.model;
  const facts = [row.id, row.agent, model, describeEffort(row.turns, row.elapsedMs, row.cost), run.cwd];

  return (
    <div class="run-detail">
      <header>
        <div class="title">
          <h1>
            <Badge word={row.standing} /> {row.name && `${row.name}: `}
            {row.task}
          </h1>
          <small>{facts.join(" · ")}</small>
        </div>
        {isLive(row) && row.standing !== "queued" && !run.flow && button("wrap", "Wrap up")}
        {isLive(row) && button("cancel", "Cancel", "danger")}
      </header>
      <p role="status" class={outcome?.isError ? "error" : "receipt"}>
        {outcome?.note}
      </p>
      <div class="halves">
        <div class="panel talk">
          <LiveTranscript row={row} task={run.task} />
          {row.detail && (
            <p class={`now ${isDone ? "partial" : row.standing}`}>
              {run.state === "asking" ? run.question : row.detail}
            </p>
          )}
          {run.flow ? (
            !isLive(row) && !isDone && button("resume", "Resume")
          ) : (
            <Composer row={row} isBusy={isBusy} act={act} />
          )}
        </div>
        <Findings run={run} actions={changeButtons} />
      </div>
    </div>
  );
}

interface ComposerProps {
  row: RunRow;
  isBusy: boolean;
  act(action: string, text: string): Promise<boolean>;
}

function Composer({ row, isBusy, act }: ComposerProps): VNode {
  const [text, setText] = useState("");
  const [label, hint] = !isLive(row)
    ? ["Resume", "A follow-up, or nothing to have it carry on"]
    : row.standing === "asking"
      ? ["Answer", "Your answer"]
      : ["Steer", "Tell the worker something"];
  const isReady = !isBusy && (text.trim() !== "" || !isLive(row));
  const send = async (event: Event): Promise<void> => {
    event.preventDefault();
    if (!isReady) return;
    const wasSent = await act(isLive(row) ? "steer" : "resume", text);
    if (wasSent) setText((now) => (now === text ? "" : now));
  };
  return (
    <form onSubmit={send}>
      <textarea
        rows={2}
        aria-label="Message"
        placeholder={hint}
        value={text}
        onInput={({ currentTarget }) => setText(currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.shiftKey && !event.isComposing && text.trim() !== "") void send(event);
        }}
      />
      <button type="submit" class={isLive(row) ? "primary" : ""} aria-disabled={!isReady}>
        {label}
      </button>
    </form>
  );
}
