import { DeputyError } from "../../../core/errors.ts";
import { labelOf } from "../../../core/run/run.ts";
import { addresseesOf } from "../../contests/members.ts";
import { requireEndedSteps, requireFlowSettings } from "../../flows/start-flow.ts";
import { executorFor } from "../../runs/executor.ts";
import type { RunRecord } from "../../runs/record.ts";
import { type ReopenParts, reopen } from "../../runs/reopen.ts";
import type { Handler } from "../call.ts";
import { resumeSchema, validate } from "../schemas.ts";

export const resume: Handler<"resume", keyof ReopenParts> = async (
  parts,
  { key, run, settings },
  { caller, origin },
) => {
  const { runs, lifecycle, executors } = parts;
  const found = runs.find(run, origin);
  const { id } = found;
  const wanted = validate(resumeSchema, settings);
  if (found.plan.flow) {
    requireFlowSettings(wanted);
    requireEndedSteps(runs, found);
  }
  const addressees = found.plan.flow ? [found] : addresseesOf(runs, found);
  for (const record of addressees)
    await executorFor(executors, record.plan).checkMessage?.(record, caller, wanted.text ?? "", wanted.env);
  if (!runs.get(id).handled.includes(key)) {
    const resumeOne = (record: RunRecord): Promise<boolean> =>
      reopen(parts, caller, { id: record.id, key, cause: "resume" }, record.plan.contest ? {} : wanted);
    // A contest whose candidates have all passed lacks only its judge.
    const wanting = addressees.length > 0 ? addressees : [found];
    const isReopened = runs.hasEnded(id) && (await Promise.all(wanting.map(resumeOne))).includes(true);
    if (!isReopened) throw new DeputyError(`Run ${labelOf(found)} has not ended. To tell it something, steer it.`);
  }
  return lifecycle.view(runs.get(id));
};
