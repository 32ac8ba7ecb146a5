import { DeputyError } from "../core/errors.ts";
import { existingAmong, type RunReader } from "../core/protocol/apply-runs.ts";
import { labelOf, type Run } from "../core/run/run.ts";

/** Refuses before anything is deleted. A run whose changes are in the checkout is needed to undo them. */
export async function discardableAmong(
  deputy: RunReader & { steps(flow: string): Promise<Run[]> },
  references: string[],
): Promise<string[]> {
  const all = new Map<string, Run>();
  for (const reference of references) {
    const named = await deputy.get([reference]);
    const members = named.flatMap(({ contest }) =>
      contest ? [...contest.candidates, contest.judge ?? []].flat() : [],
    );
    const steps = await Promise.all(named.map((run) => (run.flow ? deputy.steps(run.id) : [])));
    const runs = [
      ...named,
      ...steps.flat(),
      ...(await existingAmong(
        deputy,
        members.map(({ id }) => id),
      )),
    ];
    const live = runs.find(({ state }) => state !== "ended");
    if (live) throw new DeputyError(`Run ${labelOf(live)} has not ended. Cancel it first.`);
    const isUnwanted = ({ id, unapplied, partlyApplied, undone, changed, contest, flow }: Run): boolean =>
      contest || flow
        ? runs.every((member) => member.group !== id || isUnwanted(member))
        : (unapplied && !partlyApplied) || undone || changed?.length === 0;
    const unwanted = runs.filter(isUnwanted);
    if (unwanted.length === 0)
      throw new DeputyError(
        `${reference} has changes in your checkout. Take them back first: deputy undo ${reference}`,
      );
    // A contest or a flow takes its members with it.
    for (const run of unwanted) if (!unwanted.some(({ id }) => id === run.group)) all.set(run.id, run);
  }
  // The newest go first, since a run that another builds on has to stay. Runs of one group can be equally old.
  const depthOf = ({ stackedOn = [] }: Run): number => stackedOn.length;
  return [...all.values()]
    .sort((a, b) => b.createdAt.localeCompare(a.createdAt) || depthOf(b) - depthOf(a))
    .map(({ id }) => id);
}
