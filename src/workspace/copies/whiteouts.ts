import { execFile } from "node:child_process";
import { linkSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { USUAL_PATH } from "../../system/programs.ts";
import { childOf, namesIn, parentOf, parentsOf, statsOf } from "../files.ts";
import { onDisk, type RawPath } from "../git/git.ts";

/**
 * Builds the overlay layer between a private copy and the checkout. Its whiteouts hide `owned`, except the `borrowed`
 * paths, so the user's later edits do not show through and folders with nothing borrowed can be renamed. Returns the
 * layer's folder, or undefined if there is nothing to hide.
 */
export async function updateWhiteouts(
  folder: string,
  root: string,
  owned: RawPath[],
  borrowed: RawPath[],
): Promise<string | undefined> {
  if (owned.length === 0) return undefined;
  const layer = join(folder, "mask");
  const whiteout = join(folder, "whiteout");
  mkdirSync(layer, { recursive: true });
  if (!statsOf(folder, "whiteout"))
    await promisify(execFile)("mknod", [whiteout, "c", "0", "0"], { env: { PATH: USUAL_PATH } });

  const shown = new Set(borrowed);
  const above = new Set(borrowed.flatMap(parentsOf));
  const hide = (path: RawPath): void => {
    if (above.has(path)) for (const name of namesIn(root, path)) hide(childOf(path, name));
    else if (!shown.has(path) && ![path, ...parentsOf(path)].some((one) => statsOf(layer, one)?.isCharacterDevice())) {
      mkdirSync(onDisk(layer, parentOf(path)), { recursive: true });
      linkSync(whiteout, onDisk(layer, path));
    }
  };
  for (const path of owned.toSorted()) hide(path);
  return layer;
}
