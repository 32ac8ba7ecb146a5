import { messageOf } from "../errors.ts";
import type { Run } from "../run/run.ts";
import { detailOf, statusOf } from "../text/describe-run.ts";
import { formatList } from "../text/text.ts";
import type { Params } from "./api.ts";
import { type ApplySettings, combined, type HeldBack, type Landing } from "./landing.ts";

export interface PauseListener {
  /** Called once for each reason for which a provider holds runs up for long. The wait goes on. */
  onPause?: (run: Run, reason: string) => void;
}

export interface ApplyOptions extends ApplySettings, PauseListener {
  /** Stops a check, and keeps further runs from landing. A worker that is resolving a conflict goes on. */
  signal?: AbortSignal;
}

export interface RunReader {
  get(runs: string[]): Promise<Run[]>;
  glance(options: { runs: string[] }): Promise<Run[]>;
  wait(run: string, options: Omit<ApplyOptions, keyof ApplySettings>): Promise<Run>;
}

/** The calls of the API that a landing is made of. */
export interface Lander {
  newKey(): string;
  land(params: Params<"land">): Promise<Landing>;
  resolve(params: Params<"resolve">): Promise<Run>;
}

/**
 * With `resolve`, each run that is held back gets one attempt, one after another, so that each builds on all that has
 * landed. The client waits between the steps, since a call that waited for a run would keep the service from stopping.
 */
export async function applyRuns(
  deputy: RunReader,
  lander: Lander,
  runs: string[],
  { onPause, signal, ...settings }: ApplyOptions,
): Promise<Landing> {
  const key = lander.newKey();
  const apply = (run: string[], isRetry?: boolean): Promise<Landing> =>
    lander.land({ run, direction: "apply", settings, key, isRetry });
  // The checks of the runs that land below a held one still count after it has been moved onto the checkout.
  const waiting = settings.resolve ? await unappliedSourcesOf(deputy, await deputy.get(runs)) : [];
  const first = await apply(runs);
  if (!settings.resolve || !first.heldBack) return first;

  const landings: Partial<Landing>[] = [{ ...first, conflicts: [], heldBack: [] }];
  const held = new Set(first.heldBack.map(({ run }) => run));
  const all = [...(await existingAmong(deputy, waiting)), ...(await deputy.get(runs))];
  const landed = [...new Set(all.filter(({ id, applied }) => applied && !held.has(id)).map(({ id }) => id))];
  for (const firstHeld of first.heldBack) {
    // The run that it builds on may have been resolved just now.
    const retried = firstHeld.reason === "stack" ? await apply([...landed, firstHeld.run], true) : undefined;
    const heldBack = retried ? retried.heldBack?.find(({ run }) => run === firstHeld.run) : firstHeld;
    if (!heldBack) {
      landings.push({ ...retried, heldBack: undefined });
      landed.push(firstHeld.run);
      continue;
    }
    const stays = (why: string): Partial<Landing> => ({
      conflicts: heldBack.files,
      heldBack: [{ ...heldBack, isUnresolvable: true }],
      notes: [`${heldBack.label}: ${why}`],
    });
    if (!canResolve(heldBack)) landings.push({ heldBack: [heldBack] });
    else
      try {
        signal?.throwIfAborted();
        await lander.resolve({ key: lander.newKey(), heldBack, others: landed });
        const run = await deputy.wait(heldBack.run, { onPause, signal });
        const refused = (error: unknown): Partial<Landing> => {
          signal?.throwIfAborted();
          return { heldBack: [{ run: run.id, label: heldBack.label, reason: "error", detail: messageOf(error) }] };
        };
        const landing = statusOf(run) === "done" && (await apply([...landed, run.id], true).catch(refused));
        landings.push(landing || stays(`its worker did not resolve it. The run is ${statusOf(run)}: ${detailOf(run)}`));
        if (!landing || landing.heldBack) continue;
        landed.push(run.id);
        if (heldBack.unmarkable?.length)
          landings.push({
            notes: [
              `These could not be merged, so check what ${heldBack.label} has left in them: ${formatList(heldBack.unmarkable)}`,
            ],
          });
      } catch (error) {
        signal?.throwIfAborted();
        landings.push(stays(messageOf(error)));
      }
  }
  const verification = landings.findLast(({ changed }) => changed?.length)?.verification;
  return { ...withoutRepeats(combined(landings)), verification };
}

async function unappliedSourcesOf(deputy: RunReader, runs: Run[]): Promise<string[]> {
  const sources = await existingAmong(deputy, [...new Set(runs.flatMap(({ stackedOn = [] }) => stackedOn))]);
  const lower = sources.length > 0 ? await unappliedSourcesOf(deputy, sources) : [];
  return [...new Set([...lower, ...sources.flatMap(({ id, unapplied }) => (unapplied ? id : []))])];
}

export async function existingAmong(deputy: RunReader, ids: string[]): Promise<Run[]> {
  const existing = ids.length > 0 ? await deputy.glance({ runs: ids }) : [];
  return await deputy.get(existing.map(({ id }) => id));
}

/** Each retry reports on the runs that had landed before it too. Of a run's tries at a commit, a success or the last counts. */
function withoutRepeats({ commits = [], ...rest }: Landing): Landing {
  const lastOf = (run: string): object | undefined =>
    commits.find((one) => one.run === run && one.commit) ?? commits.findLast((one) => one.run === run);
  return combined([{ ...rest, commits: commits.filter((one) => one.commit || one === lastOf(one.run)) }]);
}

export const canResolve = ({ reason, isUnresolvable }: HeldBack): boolean =>
  !isUnresolvable && (reason === "conflict" || reason === "check");
