import { type Capacity, type Demand, type LeaveReason, modelOf } from "./capacity.ts";

export type Admission = { choice: number; passedOver: (LeaveReason & { model: string })[] } | { waitingFor: string };

/** Whether a queued run can start now and on which model, or else what it waits for. It changes nothing. */
export function admit(demand: Demand, capacity: Capacity, now: number): Admission {
  if (capacity.shortage) return { waitingFor: capacity.shortage };
  const passedOver: (LeaveReason & { model: string })[] = [];

  for (let from = demand.choice; ; ) {
    const choice = capacity.bestChoice(demand, from, now);
    if (choice === undefined) {
      return { waitingFor: `tomorrow: ${capacity.objection(demand, modelOf(demand, from), now)?.error}` };
    }
    for (const model of demand.chain.slice(from, choice)) {
      const objection = capacity.objection(demand, model, now);
      if (objection) passedOver.push({ model, cause: objection.cause, error: objection.error });
    }

    const model = modelOf(demand, choice);
    const pools = capacity.poolsFor(demand, model);
    const spilling = pools.find(
      (pool) => pool.spill && pool.byModel && capacity.runs.sum(pool) >= (pool.runs ?? pool.requests ?? Infinity),
    );
    if (spilling && capacity.firstSoundChoice(demand, choice + 1, now) !== undefined) {
      passedOver.push({ model, cause: "spill", error: `pool ${spilling.name} was full` });
      from = choice + 1;
      continue;
    }
    const waitingFor = capacity.lackOfPlace(pools);
    return waitingFor ? { waitingFor } : { choice, passedOver };
  }
}
