import { lstatSync, readdirSync } from "node:fs";
import { isWithin } from "../../../core/paths.ts";
import type { Mount } from "../../../core/protocol/workspace.ts";
import { tryOr } from "../../../system/files.ts";

export type Grant = Pick<Mount, "path" | "grant">;

/**
 * Turns grants, outermost first, into rules that only allow. A Landlock rule covers all that is below it, so a folder
 * with something stricter inside gets a rule for each of its other entries instead.
 */
export function allowRules(grants: Grant[], path = "/", inherited: Mount["grant"] = "read"): Grant[] {
  const grant = grants.findLast((one) => one.path === path)?.grant ?? inherited;
  const below = grants.filter((one) => one.path !== path && isWithin(path, one.path));
  const isWhole = below.every((one) => one.grant === "write" || one.grant === grant || grant === "hidden");
  if (below.length === 0) return grant === "hidden" ? [] : [{ path, grant }];
  if (!tryOr(false, () => lstatSync(path).isDirectory())) return [];

  const prefix = path.replace(/\/?$/, "/");
  const named = below.map((one) => one.path.slice(prefix.length).split("/")[0] ?? "");
  const names = new Set([...named, ...(isWhole ? [] : tryOr([], () => readdirSync(path)))]);
  // A folder that cannot be writable as a whole may still be readable as a whole, which covers its later files.
  const own = isWhole ? grant : below.some((one) => one.grant === "hidden") ? "hidden" : "read";
  return [...allowRules([], path, own), ...[...names].flatMap((name) => allowRules(below, prefix + name, grant))];
}
