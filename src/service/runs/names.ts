import { DeputyError } from "../../core/errors.ts";
import type { Settings } from "../store/settings.ts";

/** Names are unique within a project. This is the key of one in the settings, and the lock under which it is claimed. */
export const nameKey = (origin: string, name: string): string => `name ${origin} ${name}`;

/** The `delegate` tool gives a name that is taken a suffix, and the bare name then could mean either run. */
export function requireUniqueName(settings: Settings, origin: string, name: string): void {
  const latest = settings.get("namesake", nameKey(origin, name));
  if (latest) throw new DeputyError(`Several runs were named "${name}", the last being ${latest}. Give the id.`);
}
