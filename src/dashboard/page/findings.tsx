import type { VNode } from "preact";
import type { Report } from "../../core/run/report.ts";
import type { Flow, Run } from "../../core/run/run.ts";
import { describeFailure, describeTestChange, progressOf } from "../../core/text/describe-run.ts";
import { Badge } from "./parts.tsx";

const MAX_CHANGES = 200;

/** What the worker claims, beside what Deputy saw. */
export function Findings({ run }: { run: Run }): VNode {
  const { changed, verification, warnings, branch, applied } = run;
  const hasEnded = run.state === "ended";
  return (
    <>
      {run.flow && <Phases flow={run.flow} />}
      <section class="panel card summary">
        <h2>
          Report{" "}
          <small>
            {run.flow ? "what the script returned" : "the worker's words"}
            {run.textIsPartial && ", so far"}
          </small>
        </h2>
        <p class={run.text ? "words" : "hint"}>{run.text || (hasEnded ? "It gave no answer." : "Nothing yet.")}</p>
        {!run.hasSchema && <Claims report={Object(run.report)} />}
      </section>
      <section class="panel card summary">
        <h2>
          Evidence <small>what Deputy saw</small>
        </h2>
        <Checks run={run} />
        {hasEnded && verification.length === 0 && (
          <p class="hint">{run.flow ? "The checks are on the pages of its steps." : "No check was run."}</p>
        )}
        {!changed?.length && (
          <p class="hint">
            {!hasEnded
              ? "Changes are listed when it ends."
              : changed
                ? "No file changed."
                : "Its changes could not be tracked."}
          </p>
        )}
        {branch && (
          <p class="hint">
            On the branch <code>{branch}</code>
            {applied && ", and applied"}
          </p>
        )}
        {warnings.map((warning) => (
          <p key={warning} class="warning">
            {warning}
          </p>
        ))}
      </section>
    </>
  );
}

/** The checks that Deputy ran, and what they say of the worker's claims and tests. */
export function Checks({ run: { contradictions, testChanges, verification } }: { run: Run }): VNode {
  return (
    <>
      {contradictions.map((claim) => (
        <p key={claim} class="error">
          Untrue: {claim}
        </p>
      ))}
      {verification.map(({ command, exitCode, tail, ...more }) => (
        <details key={command} open={exitCode !== 0}>
          <summary>
            <Badge word={exitCode === 0 ? "passed" : "failed"} /> <code>{command}</code>
            {exitCode !== 0 && ` ${describeFailure({ exitCode, ...more })}`}
          </summary>
          <pre class="tail">
            <span>{tail || "It printed nothing."}</span>
          </pre>
        </details>
      ))}
      {testChanges
        .toSorted((a, b) => Number(!a.weakens) - Number(!b.weakens))
        .slice(0, MAX_CHANGES)
        .map((change) => (
          <p key={change.path} class={change.weakens ? "warning" : "hint"}>
            Test: {describeTestChange(change)}
          </p>
        ))}
    </>
  );
}

function Phases({ flow }: { flow: Flow }): VNode {
  return (
    <section class="panel card summary">
      <h2>
        Phases <small>{flow.name}</small>
      </h2>
      {progressOf(flow).map(({ label, value }) => (
        <p key={value} class={label === "log" ? "hint" : ""}>
          {value}
        </p>
      ))}
    </section>
  );
}

function Claims({ report }: { report: Partial<Report> }): VNode {
  const { status, evidence, verification, artifacts = {}, risks, followUp, incomplete } = report;
  if (incomplete) return <p class="hint">It handed in no valid report.</p>;
  const lists = {
    "Its checks": verification?.map(({ command, outcome }) => `${outcome}: ${command}`),
    "Its files": Object.entries(artifacts).flatMap(([kind, paths]) => [paths].flat().map((path) => `${kind}: ${path}`)),
    "Its grounds": evidence,
    Risks: risks,
    "Follow-up": followUp,
  };
  return (
    <>
      {status && <p class="hint">It calls its work: {status}</p>}
      {Object.entries(lists).map(
        ([title, items]) =>
          items &&
          items.length > 0 && (
            <div key={title}>
              <h3>{title}</h3>
              <ul>
                {items.map((item) => (
                  <li>{item}</li>
                ))}
              </ul>
            </div>
          ),
      )}
    </>
  );
}
