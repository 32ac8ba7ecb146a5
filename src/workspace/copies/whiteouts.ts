import { execFile } from "node:child_process";
import { linkSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { USUAL_PATH } from "../../system/programs.ts";
import { childOf, namesIn, parentOf, parentsOf, statsOf } from "../files.ts";
import { onDisk, type RawPath } from "../git/git.ts";

/**
 * An overlay's layer between a private copy and the checkout. Its whiteouts hide `owned`, except for what is `borrowed`
 * in it. So the user's later edits do not show through, and a folder that holds nothing borrowed is an ordinary one,
 * which can be renamed. Gives the layer's folder, or undefined if there is nothing to hide.
 */
export async function updateWhiteouts(
  folder: string,
  root: string,
  owned: RawPath[],
  borrowed: RawPath[],
): Promise<string | undefined> {
  if (owned.length === 0) return undefined;
  const mask = join(folder, "mask");
  const whiteout = join(folder, "whiteout");
  mkdirSync(mask, { recursive: true });
  if (!statsOf(folder, "whiteout"))
    await promisify(execFile)("mknod", [whiteout, "c", "0", "0"], { env: { PATH: USUAL_PATH } });

  const shown = new Set(borrowed);
  const above = new Set(borrowed.flatMap(parentsOf));
  const hide = (path: RawPath): void => {
    if (above.has(path)) for (const name of namesIn(root, path)) hide(childOf(path, name));
    else if (!shown.has(path) && ![path, ...parentsOf(path)].some((one) => statsOf(mask, one)?.isCharacterDevice())) {
      mkdirSync(onDisk(mask, parentOf(path)), { recursive: true });
      linkSync(whiteout, onDisk(mask, path));
    }
  };
  for (const path of owned.toSorted()) hide(path);
  return mask;
}
