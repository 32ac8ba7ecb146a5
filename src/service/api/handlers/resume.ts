import { DeputyError } from "../../../core/errors.ts";
import { labelOf } from "../../../core/run/run.ts";
import { executorFor } from "../../runs/executor.ts";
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
  await executorFor(executors, found.plan).checkMessage?.(found, caller, wanted.text ?? "", wanted.env);
  if (!runs.get(id).handled.includes(key)) {
    const isReopened = runs.hasEnded(id) ? await reopen(parts, caller, { id, key, cause: "resume" }, wanted) : false;
    if (!isReopened) throw new DeputyError(`Run ${labelOf(found)} has not ended. To tell it something, steer it.`);
  }
  return lifecycle.view(runs.get(id));
};
