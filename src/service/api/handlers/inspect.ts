import { abridged } from "../../../core/run/run.ts";
import { processesOf } from "../../../guard/sandbox/processes.ts";
import { winnerOf } from "../../contests/members.ts";
import { refreshIfFree } from "../../landing/ended-runs.ts";
import { requireUniqueName } from "../../runs/names.ts";
import { belongsTo, type RunRecord } from "../../runs/record.ts";
import { type Handler, idsOf } from "../call.ts";

const RECENT_RUNS = 20;
const GLANCE_CHARS = 400;

export const get: Handler<"get", "runs" | "lifecycle" | "settings" | "workspaces"> = async (
  parts,
  params,
  { origin },
) => {
  const { runs, lifecycle, settings } = parts;
  for (const name of params.surely ? params.runs : []) requireUniqueName(settings, origin, name);
  const ids = idsOf(runs, params.runs, origin);
  for (const id of ids.filter((one) => !runs.live.has(one))) {
    const record = runs.get(id);
    const changed = winnerOf(runs, record) ?? record;
    if (changed.changeSet) await refreshIfFree(parts, changed.id);
  }
  return ids.map((id) => lifecycle.view(runs.get(id)));
};

export const list: Handler<"list", "runs" | "lifecycle" | "workspaces"> = async (
  parts,
  { all, here, unapplied },
  { origin },
) => {
  const { runs, lifecycle } = parts;
  const counts = (record: RunRecord): boolean => !here || belongsTo(record, origin);
  const ended = runs.store.ended(all || here || unapplied ? undefined : RECENT_RUNS).filter(counts);
  if (!unapplied) {
    const live = [...runs.live.values()].filter(counts);
    return [...ended.slice(all ? 0 : -RECENT_RUNS), ...live].map((record) => lifecycle.view(record));
  }
  // The user may have merged a run by hand since.
  const waiting = ended.filter(({ changeSet }) => changeSet && changeSet.state !== "applied");
  for (const { id } of waiting) await refreshIfFree(parts, id);
  return waiting
    .flatMap(({ id }) => runs.lookUp(id) ?? [])
    .map((record) => lifecycle.view(record))
    .filter((run) => run.unapplied && !run.lost);
};

export const glance: Handler<"glance", "runs" | "lifecycle"> = ({ runs, lifecycle }, { runs: ids = [], recent }) => {
  const named = ids.flatMap((id) => runs.lookUp(id) ?? []);
  const others = recent === undefined ? [] : [...runs.store.ended(recent), ...runs.live.values()];
  const distinct = new Map([...named, ...others].map((record) => [record.id, record]));
  return [...distinct.values()].map((record) => abridged(lifecycle.view(record), GLANCE_CHARS));
};

export const outstanding: Handler<"outstanding", "runs"> = ({ runs }, { here }, { origin }) =>
  runs.store.outstanding(origin, here).filter((id) => !runs.live.get(id)?.foreignId);

export const members: Handler<"members", "runs"> = ({ runs: { store } }, { batch }, { origin }) =>
  store.groups.currentRuns(store.groups.find(batch, origin) ?? "");

export const draft: Handler<"draft", "runs" | "lifecycle"> = ({ runs, lifecycle }, { run }, { origin }) =>
  lifecycle.activityOf(runs.find(run, origin)).draft ?? "";

export const processes: Handler<"processes", "runs"> = ({ runs }, { run }, { origin }) => {
  const { id } = runs.find(run, origin);
  return processesOf(new Set([id])).get(id) ?? [];
};
