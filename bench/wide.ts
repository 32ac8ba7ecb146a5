// Times each feature at a usual size and at ten times that. Give the names of some parts to run only those.
import { printTargets } from "./targets.ts";
import { CHANGES } from "./wide/changes.ts";
import { GROUPS } from "./wide/groups.ts";
import { INTERFACES } from "./wide/interfaces.ts";
import { SCREENS } from "./wide/screens.ts";
import { WORKERS } from "./wide/workers.ts";

const parts = { ...GROUPS, ...CHANGES, ...INTERFACES, ...WORKERS, ...SCREENS };
const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(parts);
const unknown = names.find((name) => !parts[name]);
if (unknown) throw new Error(`There is no part "${unknown}". The parts are: ${Object.keys(parts).join(", ")}`);
for (const name of names) await parts[name]?.();
if (names.includes("map")) printTargets();
