import { configPathsOf } from "../../../config/config-paths.ts";
import { listFlows } from "../../flows/scripts.ts";
import { startFlow } from "../../flows/start-flow.ts";
import type { AdmissionParts } from "../../runs/admission.ts";
import type { Handler } from "../call.ts";
import { flowSchema, validate } from "../schemas.ts";

export const flow: Handler<"flow", keyof AdmissionParts> = async (parts, { key, settings }, { caller }) => {
  const { record, existed } = await startFlow(parts, caller, key, validate(flowSchema, settings));
  return { run: parts.lifecycle.view(record), existed };
};

export const flows: Handler<"flows", "paths"> = ({ paths }, { approve }, { caller }) =>
  listFlows(configPathsOf(paths.agentDir, caller, undefined, approve));

export const steps: Handler<"steps", "runs"> = ({ runs }, { run, last = Infinity }, { origin }) =>
  runs.store.groups.allRuns(runs.find(run, origin).id).slice(-last);
