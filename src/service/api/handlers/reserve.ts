import { DeputyError } from "../../../core/errors.ts";
import { createReservation, refreshReservation } from "../../reservations/reserve.ts";
import type { Handler } from "../call.ts";
import { reserveSchema, validate } from "../schemas.ts";

export const reserve: Handler<"reserve", "paths" | "runs" | "workspaces" | "settings"> = (
  parts,
  params,
  { caller },
) => {
  const { name, refresh, ...settings } = validate(reserveSchema, params.settings);
  if (!refresh) return createReservation(parts, caller, params.key, name, settings);
  const [other] = Object.keys(settings);
  if (other) throw new DeputyError(`A refresh changes only the reservation's files. Leave out --${other}.`);
  return refreshReservation(parts, caller, name);
};
