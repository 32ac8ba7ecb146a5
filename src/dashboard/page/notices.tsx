import type { VNode } from "preact";
import type { RunRow } from "../../core/protocol/fleet.ts";
import { clip, plural } from "../../core/text/text.ts";
import { type Actions, Outcome } from "./actions.tsx";
import { linkTo } from "./address.ts";
import { callApi, type LiveFleet } from "./data.ts";

const QUESTIONS_SHOWN = 3;

interface NoticesProps {
  fleet: LiveFleet;
  asking: RunRow[];
  /** The actions on several runs. They go on while the user looks at other views. */
  bulk: Actions;
}

/** What the user must see in every view. */
export function Notices({ fleet: { failure, configError, checks }, asking, bulk }: NoticesProps): VNode {
  return (
    <div class="notices">
      {failure && (
        <p class="notice" role="alert">
          <b>Disconnected.</b> {failure.message} What you see may be out of date. This page keeps trying.
          {failure.isServiceStopped && (
            <button type="button" onClick={() => callApi("runs").catch(() => {})}>
              Start the service
            </button>
          )}
        </p>
      )}
      {configError && (
        <p class="notice" role="alert">
          <b>The config has a mistake.</b> {configError} Until it is put right, the earlier limits hold and no run can
          be submitted.
        </p>
      )}
      <div aria-live="polite">
        {asking.slice(0, QUESTIONS_SHOWN).map(({ id, name, detail }) => (
          <p key={id} class="notice question">
            <span>
              <b>{name ?? id} asks:</b> {detail}
            </span>
            <a href={linkTo(`run/${id}`)}>Answer</a>
          </p>
        ))}
        {checks.map(({ runs, commands }) => (
          <p key={runs.join()} class="notice working">
            <b>Landing.</b> Checking{" "}
            {runs.length > 0 ? `${plural(runs.length, "run")} (${clip(runs.join(", "), 200)})` : "your files alone"}{" "}
            with <code>{commands.join("; ")}</code>
          </p>
        ))}
        {bulk.isBusy && checks.length === 0 && <p class="notice working">Working…</p>}
      </div>
      {bulk.outcome && (
        <div class="notice result">
          <Outcome actions={bulk} />
          <button type="button" onClick={bulk.clear}>
            Close
          </button>
        </div>
      )}
    </div>
  );
}
