import { createReservation } from "../../workspaces/reservations.ts";
import type { Handler } from "../call.ts";
import { reserveSchema, validate } from "../schemas.ts";

export const reserve: Handler<"reserve", "paths" | "runs" | "workspaces" | "settings"> = (
  parts,
  params,
  { caller },
) => {
  const { name, ...settings } = validate(reserveSchema, params.settings);
  return createReservation(parts, caller, params.key, name, settings);
};
