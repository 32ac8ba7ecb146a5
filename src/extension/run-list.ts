import type { Theme } from "@earendil-works/pi-coding-agent";
import type { Run } from "../core/run/run.ts";
import { countByStatus, formatCost, statusOf, workStateOf } from "../core/text/describe-run.ts";
import { oneLine } from "../core/text/text.ts";
import type { ParentSession } from "./parent-session.ts";
import { justify, statusLine, titleLine, WIDEST_ROW, wrap } from "./style.ts";

const ENDED_SHOWN = 200;
const STEPS_SHOWN = 100;

interface Row {
  run: Run;
  /** Set for a member of the contest or the flow above it. */
  role?: string;
}

/** The inspector's list. It draws only the rows that are on the screen. */
export class RunList {
  /** Every caller's runs, and not only this conversation's. */
  showsAll = false;
  #rows: Row[] | undefined;
  #index = 0;
  #firstVisible = 0;

  get selected(): Run | undefined {
    return this.#rows?.[this.#index]?.run;
  }

  async refresh({ deputy, runIds, live }: ParentSession): Promise<void> {
    const { showsAll, selected } = this;
    const listed = await deputy.glance(
      showsAll
        ? { recent: ENDED_SHOWN, runs: selected ? [selected.id] : [] }
        : { runs: [...runIds.slice(-ENDED_SHOWN), ...live.map(({ id }) => id)] },
    );
    const known = new Set(listed.map(({ id }) => id));
    const opened = listed.filter(
      ({ flow, id, state }) => flow && (state !== "ended" || [selected?.id, selected?.group].includes(id)),
    );
    const steps = await Promise.all(opened.map((flow) => deputy.steps(flow, { last: STEPS_SHOWN })));
    const missing = listed.flatMap(memberIdsOf).filter((id) => !known.has(id));
    const members = missing.length > 0 ? await deputy.glance({ runs: missing }) : [];
    if (showsAll !== this.showsAll) return;
    const selectedId = this.selected?.id;
    this.#rows = rowsOf([...listed, ...members, ...steps.flat().filter(({ id }) => !known.has(id))]);
    const index = this.#rows.findIndex(({ run }) => run.id === selectedId);
    this.scroll(index < 0 ? 0 : index - this.#index);
  }

  scroll(rows: number): void {
    this.#index = Math.max(0, Math.min((this.#rows?.length ?? 0) - 1, this.#index + rows));
  }

  /** The title, and then at most `height` lines. */
  draw(theme: Theme, width: number, height: number): string[] {
    const rows = this.#rows ?? [];
    const room = Math.floor(height / 2);
    const index = this.#index;
    this.#firstVisible = Math.max(0, index - room + 1, Math.min(this.#firstVisible, index, rows.length - room));
    const lines = rows.slice(this.#firstVisible, this.#firstVisible + room).flatMap(({ run, role }) => {
      const margin = (run === this.selected ? theme.fg("accent", "▌ ") : "  ") + (role ? theme.fg("dim", "│ ") : "");
      const label = role && `${theme.bold(role)} ${oneLine(run.model, 60)}`;
      const inset = Math.min(width, WIDEST_ROW) - (role ? 4 : 2);
      return [margin + titleLine(run, theme, inset, label), margin + statusLine(run, theme, inset, true)];
    });
    const empty = `No runs ${this.showsAll ? "" : "in this conversation "}yet. Ask Pi to delegate, or try: /run explorer map this project`;
    return [this.#title(rows, theme, width), ...(this.#rows?.length === 0 ? wrap(empty, width) : lines)];
  }

  #title(rows: Row[], theme: Theme, width: number): string {
    // The cost and work of a contest or a flow are those of its members, so they are not counted again.
    const runs = rows.filter(({ role }) => !role).map(({ run }) => run);
    const unapplied = runs.filter((run) => workStateOf(run) === "unapplied").length;
    const name = theme.fg("accent", theme.bold(this.showsAll ? "All runs" : "Deputy"));
    const counts = [countByStatus(runs.map(statusOf)), unapplied > 0 && theme.fg("warning", `${unapplied} unapplied`)];
    const cost = formatCost(runs.reduce((sum, run) => sum + run.usage.cost, 0));
    const facts = runs.length > 0 ? [cost, `${this.#index + 1}/${rows.length}`] : [];
    return justify(`${name} ${counts.filter(Boolean).join(" · ")}`, facts, theme, width);
  }
}

const memberIdsOf = ({ contest }: Run): string[] =>
  contest ? [...contest.candidates, contest.judge ?? []].flat().map(({ id }) => id) : [];

/** Live runs first, then the newest, with the members of each contest and flow beneath it. */
function rowsOf(runs: Run[]): Row[] {
  const owners = new Set(runs.filter(({ contest, flow }) => contest ?? flow).map(({ id }) => id));
  const members = Map.groupBy(runs, ({ group = "" }) => (owners.has(group) ? group : ""));
  const endedLast = (run: Run): number => Number(run.state === "ended");
  // Break ties by id. The service's order for equal times depends on the selection, so rows would jump.
  const sorted = (members.get("") ?? []).sort(
    (a, b) => endedLast(a) - endedLast(b) || b.createdAt.localeCompare(a.createdAt) || a.id.localeCompare(b.id),
  );
  return sorted.flatMap((run) => [{ run }, ...(run.flow ? stepRows : memberRows)(run, members.get(run.id) ?? [])]);
}

const stepRows = (_flow: Run, steps: Run[]): Row[] =>
  steps
    .sort((a, b) => a.createdAt.localeCompare(b.createdAt) || a.id.localeCompare(b.id))
    .map((run) => ({ run, role: oneLine([run.step?.phase ?? [], run.step?.label].flat().join(": "), 80) }));

function memberRows({ contest }: Run, members: Run[]): Row[] {
  const { winner, candidates = [] } = contest ?? {};
  const rows = candidates.flatMap(({ id }, place): Row[] => {
    const run = members.find((member) => member.id === id);
    if (!run) return [];
    if (id === winner) return [{ run, role: `candidate ${place + 1}, the winner` }];
    // The service marks only the losers that have changes to clean up.
    return [
      {
        run: winner && !run.branch && run.state === "ended" ? { ...run, lost: true } : run,
        role: `candidate ${place + 1}`,
      },
    ];
  });
  const judges = members.filter(({ id }) => !candidates.some((candidate) => candidate.id === id));
  return [...rows, ...judges.map((run) => ({ run, role: "judge" }))];
}
