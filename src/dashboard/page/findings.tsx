import type { ComponentChildren, VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Report } from "../../core/run/report.ts";
import type { Flow, Run } from "../../core/run/run.ts";
import { describeFailure, describeTestChange, progressOf } from "../../core/text/describe-run.ts";
import { callApi, usePolling } from "./data.ts";
import { Badge } from "./parts.tsx";

const MAX_CHANGES = 200;
const LINE_KINDS: Record<string, string> = { "+": "plus", "-": "minus", "@": "hunk" };

/** What the worker claims, beside what Deputy saw. */
export function Findings({ run, actions }: { run: Run; actions: ComponentChildren }): VNode {
  const { changed, verification, contradictions, testChanges, warnings, branch, applied } = run;
  const hasEnded = run.state === "ended";
  return (
    <div class="findings">
      {run.flow && <Phases flow={run.flow} />}
      <section class="panel card">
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
      <section class="panel card">
        <h2>
          Evidence <small>what Deputy saw</small>
        </h2>
        {contradictions.map((claim) => (
          <p key={claim} class="error">
            Untrue: {claim}
          </p>
        ))}
        {testChanges.slice(0, MAX_CHANGES).map((change) => (
          <p key={change.path} class={change.weakens ? "warning" : "hint"}>
            Test: {describeTestChange(change)}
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
        <ul class="changes">
          {changed?.slice(0, MAX_CHANGES).map(({ path, status }) => (
            <li key={path}>
              <Badge word={status} /> <code>{path}</code>
            </li>
          ))}
          {changed && changed.length > MAX_CHANGES && <li>and {changed.length - MAX_CHANGES} more</li>}
        </ul>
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
      {hasEnded && Boolean(changed?.length) && <Diff key={run.endedAt} id={run.id} actions={actions} />}
    </div>
  );
}

function Phases({ flow }: { flow: Flow }): VNode {
  return (
    <section class="panel card">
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

function Diff({ id, actions }: { id: string; actions: ComponentChildren }): VNode {
  const [patch, setPatch] = useState<string>();
  const failure = usePolling(async () => setPatch(patch ?? (await callApi<string>(`runs/${id}/diff`))), 2000);
  const blocks = useMemo(() => blocksOf(patch ?? ""), [patch]);
  return (
    <section class="panel card diff">
      <h2>
        Diff <span class="actions">{actions}</span>
      </h2>
      {failure && <p class="error">{failure.message}</p>}
      <pre>
        {blocks.map(({ kind, text }) => (
          <span class={kind}>{text}</span>
        ))}
      </pre>
    </section>
  );
}

/** Lines of one kind share an element, which keeps a long diff light. */
function blocksOf(patch: string): { kind: string; text: string }[] {
  const blocks: { kind: string; text: string }[] = [];
  for (const line of patch.split(/(?<=\n)/)) {
    const last = blocks.at(-1);
    const isHead = line.startsWith("diff ") || (last?.kind === "file" && !line.startsWith("@"));
    const kind = isHead ? "file" : (LINE_KINDS[line.charAt(0)] ?? "");
    if (isHead && /^(index|---|\+\+\+) /.test(line)) continue;
    if (last?.kind === kind) last.text += line;
    else blocks.push({ kind, text: line });
  }
  return blocks;
}
