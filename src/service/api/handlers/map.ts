import { startBatch } from "../../groups/batch.ts";
import type { AdmissionParts } from "../../runs/admission.ts";
import type { Handler } from "../call.ts";
import { validateBatch } from "../schemas.ts";

export const map: Handler<"map", keyof AdmissionParts> = (parts, { key, ...request }, { caller, signal }) =>
  startBatch(parts, caller, key, validateBatch(request), signal);
