import pMap from "p-map";
import { RECEIPTS } from "../client/delegate/delegator.ts";
import { applyAndTell } from "../client/delegate/landings.ts";
import type { Deputy } from "../client/index.ts";
import { DeputyError } from "../core/errors.ts";
import { existingAmong } from "../core/protocol/apply-runs.ts";
import type { Trends } from "../core/protocol/fleet.ts";
import type { ApplySettings } from "../core/protocol/landing.ts";
import type { PoolStatus } from "../core/protocol/setup.ts";
import { labelOf, type Run } from "../core/run/run.ts";
import { eventText } from "../core/text/describe-event.ts";
import { clip, formatList, plural, stripControls } from "../core/text/text.ts";
import { filesIn } from "./patch.ts";
import { type RunTimeline, TimelineBuilder } from "./timeline.ts";

/** Longer texts slow the page down. The run's folder and the command line have them in full. */
const MAX_CHARS = 100_000;
const MAX_CONCURRENT_READS = 8;
const MAX_TIMELINES = 2000;

export interface Transcript {
  seq: number;
  entries: { seq: number; at: number; label: string; text: string; call?: string }[];
  draft: string;
}

export type PoolsAndTrends = Trends & { pools: PoolStatus[] };

export interface ActionResult {
  /** The gist of a long note. */
  headline?: string;
  note: string;
  isError?: boolean;
  resolution?: Resolution;
}

/** What a landing that has held runs back needs for a second try. */
interface Resolution {
  /** The runs that their workers can mend. */
  held: string[];
  /** All the runs of the landing. Without the others, one that broke the combined check would land unchecked. */
  runs: string[];
  force?: boolean;
}

interface Query {
  run: string;
  search: URLSearchParams;
  text: string;
}

type Routes = Record<string, (query: Query) => Promise<unknown>>;

/** Polling uses `passive`, which never starts the service, so an open page cannot undo `deputy service stop`. */
export function routesOf(deputy: Deputy, passive: Deputy): Routes {
  const builders = new Map<string, TimelineBuilder>();

  async function timelinesOf(ids: string[]): Promise<Record<string, RunTimeline>> {
    if (builders.size > MAX_TIMELINES) builders.clear();
    const runs = await passive.glance({ runs: ids });
    return Object.fromEntries(await pMap(runs, readTimeline, { concurrency: MAX_CONCURRENT_READS }));
  }

  async function readTimeline({ id }: Run): Promise<[id: string, RunTimeline]> {
    const builder = builders.get(id) ?? new TimelineBuilder();
    builders.set(id, builder);
    for await (const event of passive.events(id, { after: builder.seq, follow: false })) builder.add(event);
    return [id, builder.timeline];
  }

  async function transcriptOf(run: string, after: number): Promise<Transcript> {
    const transcript: Transcript = { seq: after, entries: [], draft: await passive.draft(run) };
    for await (const event of passive.events(run, { after, follow: false })) {
      const [label, text = ""] = eventText(event, true) ?? [];
      transcript.seq = event.seq;
      if (event.type === "reply") transcript.draft = "";
      const call = "call" in event ? event.call : undefined;
      if (label) transcript.entries.push({ seq: event.seq, at: event.at, label, text: displayText(text), call });
    }
    return transcript;
  }

  async function apply(named: Pick<Run, "id" | "name">[], settings: ApplySettings = {}): Promise<ActionResult> {
    const { note, isError, heldBack = [], resolvable: held = [] } = await applyAndTell(deputy, named, settings);
    if (heldBack.length === 0) return { note, isError };
    const labels = (await deputy.glance({ runs: heldBack })).map((run) => run.file ?? labelOf(run));
    const headline = `${plural(labels.length, "run")} ${labels.length === 1 ? "was" : "were"} held back: ${formatList(labels)}.`;
    if (held.length === 0) return { headline, note, isError };
    const runs = await pMap(await deputy.get(named), (run) => (run.flow ? deputy.steps(run) : [run]));
    return {
      headline,
      note,
      isError,
      resolution: { held, runs: runs.flat().map(({ id }) => id), force: settings.force },
    };
  }

  /** The user may have undone or discarded some of the runs since, and those stay out. */
  async function resolve({ held, runs, force }: Resolution): Promise<ActionResult> {
    const existing = await existingAmong(deputy, [...new Set([...runs, ...held])]);
    return await apply(
      existing.filter(({ id, applied }) => applied || held.includes(id)),
      { force, resolve: true },
    );
  }

  return {
    "GET runs": ({ search }) => (search.get("since") ? passive : deputy).fleet(search.get("since") ?? undefined),
    "GET timeline": ({ search }) => timelinesOf(search.get("runs")?.split(",") ?? []),
    "GET pools": async (): Promise<PoolsAndTrends> => ({ ...(await passive.trends()), pools: await passive.pools() }),
    "GET runs/:run": async ({ run }): Promise<Run> => {
      const whole = await passive.get(run);
      return { ...whole, task: displayText(whole.task), text: displayText(whole.text) };
    },
    "GET runs/:run/transcript": ({ run, search }) => transcriptOf(run, Number(search.get("after")) || 0),
    "GET runs/:run/diff": async ({ run }) => filesIn(String(await passive.diff(run))),
    "GET search": ({ search }) => passive.searchTasks(search.getAll("word")),
    "POST runs/:run/steer": async ({ run, text }) => ({ note: RECEIPTS[(await deputy.steer(run, text)).delivery] }),
    "POST runs/:run/resume": ({ run, text }) => deputy.resume(run, text).then(() => ({ note: "It goes on." })),
    "POST runs/:run/wrap": ({ run }) => deputy.wrap(run).then(() => ({ note: "It is told to wrap up." })),
    "POST runs/:run/cancel": async ({ run }) => ({ note: `It ended as ${(await deputy.cancel(run)).outcome}.` }),
    "POST apply": async ({ text }) => apply(await deputy.get(text.split(","))),
    "POST force-apply": async ({ text }) => apply([await deputy.get(text)], { force: true }),
    "POST resolve": ({ text }) => resolve(JSON.parse(text)),
    "POST dismiss": ({ text }) => deputy.dismiss(text.split(",")).then(() => ({ note: "Dismissed." })),
    "POST discard": async ({ text }) => {
      const results = await deputy.discard(text.split(","));
      const stayed = results.flatMap(({ run, left }) => (left ? `${run}: ${left}` : []));
      const note = [`Discarded ${plural(results.length - stayed.length, "run")}.`, ...stayed].join("\n");
      return { note, isError: stayed.length > 0 };
    },
    "POST runs/:run/apply-batch": async ({ run }) => {
      const { group = run, batch } = await deputy.get(run);
      return await apply([{ id: group, name: batch }]);
    },
    "POST runs/:run/undo": async ({ run }) => {
      const { changed, conflicts, notes = [] } = await deputy.undo(run);
      if (conflicts.length > 0)
        throw new DeputyError(`Nothing was undone. These have changed since: ${conflicts.join(", ")}`);
      return { note: [`Took back its changes to ${plural(changed.length, "file")}.`, ...notes].join(" ") };
    },
  };
}

const displayText = (text: string): string => stripControls(clip(text, MAX_CHARS));

export function routeOf(routes: Routes, method: string, path: string): { route: Routes[string]; run: string } {
  const run = /^runs\/([\w.-]+)/.exec(path)?.[1] ?? "";
  const route = routes[`${method} ${run ? path.replace(`/${run}`, "/:run") : path}`];
  if (!route) throw new DeputyError(`There is no route ${method} /api/${path}.`);
  return { route, run };
}
