import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { messageOf } from "../../core/errors.ts";
import type { Report } from "../../core/report.ts";
import type { Run } from "../../core/run.ts";
import { ask } from "./data.ts";
import { Badge } from "./parts.tsx";

const MOST_CHANGES = 200;
const LINE_KINDS: Record<string, string> = { "+": "plus", "-": "minus", "@": "hunk" };

/** What the worker claims, beside what Deputy saw. */
export function Findings({ run }: { run: Run }): VNode {
  const { changed, verification, contradictions, warnings, branch, applied } = run;
  const hasEnded = run.state === "ended";
  return (
    <div class="findings">
      <section class="panel card">
        <h2>
          Report <small>the worker's words{run.textIsPartial && ", so far"}</small>
        </h2>
        <p class={run.text ? "words" : "hint"}>{run.text || (hasEnded ? "It gave no answer." : "Nothing yet.")}</p>
        <Claims report={Object(run.report)} />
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
        {verification.map(({ command, exitCode, tail }) => (
          <details key={command} open={exitCode !== 0}>
            <summary>
              <Badge word={exitCode === 0 ? "passed" : "failed"} /> <code>{command}</code>
              {exitCode !== 0 && ` exit status ${exitCode}`}
            </summary>
            <pre class="tail">{tail || "It printed nothing."}</pre>
          </details>
        ))}
        <ul class="changes">
          {changed?.slice(0, MOST_CHANGES).map(({ path, status }) => (
            <li key={path}>
              <Badge word={status} /> <code>{path}</code>
            </li>
          ))}
          {changed && changed.length > MOST_CHANGES && <li>and {changed.length - MOST_CHANGES} more</li>}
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
      {hasEnded && Boolean(changed?.length) && <Diff key={run.endedAt} id={run.id} />}
    </div>
  );
}

/** With a schema a report can have any shape, and is then the answer itself. */
function Claims({ report }: { report: Partial<Report> }): VNode {
  const lists = { Evidence: report.evidence, Risks: report.risks, "Follow-up": report.followUp };
  return (
    <>
      {typeof report.status === "string" && !report.incomplete && (
        <p class="hint">It calls its work: {report.status}</p>
      )}
      {Object.entries(lists).map(
        ([title, items]) =>
          Array.isArray(items) &&
          items.length > 0 && (
            <div key={title}>
              <h3>{title}</h3>
              <ul>
                {items.map((item) => (
                  <li>{typeof item === "string" ? item : JSON.stringify(item)}</li>
                ))}
              </ul>
            </div>
          ),
      )}
    </>
  );
}

function Diff({ id }: { id: string }): VNode {
  const [patch, setPatch] = useState("");
  useEffect(() => void ask<string>(`runs/${id}/diff`).catch(messageOf).then(setPatch), [id]);
  return (
    <section class="panel card diff">
      <h2>Diff</h2>
      <pre>
        {blocksOf(patch).map(({ kind, text }) => (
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
