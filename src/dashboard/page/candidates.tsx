import type { VNode } from "preact";
import type { RunRow } from "../../core/protocol/fleet.ts";
import type { Contest, Run } from "../../core/run/run.ts";
import { describeEffort } from "../../core/text/describe-run.ts";
import { useActions } from "./actions.tsx";
import { linkTo } from "./address.ts";
import { Changes } from "./changes.tsx";
import { useFetched } from "./data.ts";
import { Checks } from "./findings.tsx";
import { Badge } from "./parts.tsx";

/** A contest's candidates side by side, with the winner first. */
export function Candidates({ contest, members }: { contest: Contest; members: RunRow[] }): VNode {
  const { winner, why, candidates } = contest;
  const rows = candidates
    .flatMap(({ id }) => members.find((row) => row.id === id) ?? [])
    .sort((a, b) => Number(b.id === winner) - Number(a.id === winner));
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <section class="candidates" aria-label="Candidates" tabIndex={0}>
      {rows.map((row) => (
        <Candidate key={row.id} row={row} whyWon={row.id === winner ? (why ?? "") : undefined} />
      ))}
    </section>
  );
}

function Candidate({ row, whyWon }: { row: RunRow; whyWon: string | undefined }): VNode {
  const { value: run } = useFetched<Run>(`runs/${row.id}`, [row.seq, row.changes, row.standing]);
  const actions = useActions();
  const score = run?.score === undefined ? [] : `score ${run.score}`;
  return (
    <article>
      <section class="panel card summary">
        <h2>
          {whyWon !== undefined && <Badge word="winner" />}
          <Badge word={row.standing} /> <a href={linkTo(`run/${row.id}`)}>{row.name ?? row.id}</a>
          <small>{[row.model, describeEffort(row.turns, row.elapsedMs, row.cost), score].flat().join(" · ")}</small>
        </h2>
        {(whyWon || row.detail) && <p class="hint">{whyWon || row.detail}</p>}
        <p class="words">{run?.text}</p>
        {run && <Checks run={run} />}
      </section>
      {run?.state === "ended" && Boolean(run.changed?.length) && <Changes run={run} actions={actions} />}
    </article>
  );
}
