import {
  globSync,
  lstatSync,
  lutimesSync,
  readFileSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { delimiter, dirname, isAbsolute, join, resolve } from "node:path";
import { isWithin, movePaths } from "../../core/paths.ts";
import type { RunPaths } from "../../core/protocol/workspace.ts";
import type { Variables } from "../../core/variables.ts";
import { SMALL_FILE_BYTES } from "../changes/versions.ts";
import { stampFrom, yieldIfDue } from "../files.ts";
import { onDisk, type RawPath, rawOf, readable } from "../git/git.ts";
import type { Copy } from "./copy.ts";

/** The code of installed packages, in which a short path such as /app may mean something else. */
const PACKAGE_CODE = /(^|\/)(node_modules\/(?!(.*\/)?\.bin\/)|site-packages\/(?![^/]+\.dist-info\/))[^/]+\//;

/**
 * Rewrites the checkout's path to the copy's, where the copy cannot be mounted at that path. Otherwise virtual
 * environments, launch scripts and build folders would lead back to the checkout. Only links and files that match
 * `isGenerated` are rewritten.
 */
export async function relocate(
  copy: Copy,
  root: string,
  paths: RawPath[],
  isGenerated: (path: RawPath) => boolean,
): Promise<void> {
  for (const path of paths) {
    await yieldIfDue();
    const file = onDisk(copy.path, path);
    const stats = lstatSync(file);
    if (stats.isSymbolicLink()) {
      const target = readlinkSync(file);
      const real = resolve(dirname(join(root, readable(path))), target);
      if (isWithin(root, real) !== isAbsolute(target)) continue;
      rmSync(file);
      symlinkSync(movePaths(real, root, copy.path), file);
    } else {
      if (!stats.isFile() || stats.size > SMALL_FILE_BYTES || !isGenerated(path) || PACKAGE_CODE.test(path)) continue;
      const text = readFileSync(file, "latin1");
      if (!text.includes(rawOf(root)) || text.includes("\0")) continue;
      rmSync(file);
      writeFileSync(file, movePaths(text, rawOf(root), rawOf(copy.path)), { encoding: "latin1", mode: stats.mode });
    }
    lutimesSync(file, stats.atimeMs / 1000, stats.mtimeMs / 1000);
    copy.manifest.set(path, ["", stampFrom(lstatSync(file))]);
  }
}

/** The variables that name the checkout, such as PATH and VIRTUAL_ENV, as they must be for the copy. */
export function relocatedVariables(env: Variables, { root, live }: RunPaths, copy: string): Variables {
  const PYTHONPATH = [env.PYTHONPATH ?? [], editableInstalls(env, root)].flat().join(delimiter);
  const named = Object.entries({ ...env, PYTHONPATH }).filter(
    ([, value]) => value.includes(root) && !live.includes(value),
  );
  return Object.fromEntries(named.map(([name, value]) => [name, movePaths(value, root, copy)]));
}

/** An active environment outside the project is not copied, so its editable installs are overridden instead. */
function editableInstalls({ VIRTUAL_ENV, CONDA_PREFIX }: Variables, root: string): string[] {
  const outside = [VIRTUAL_ENV, CONDA_PREFIX].flatMap((path) => (path && !isWithin(root, path) ? path : []));
  return outside
    .flatMap((cwd) => globSync("lib/python*/site-packages/{*.pth,__editable__*.py}", { cwd }).map((n) => join(cwd, n)))
    .flatMap((file) => {
      const text = readFileSync(file, "utf8");
      if (file.endsWith(".pth")) return text.split(/\r?\n/);
      const mapping = /^MAPPING.*$/m.exec(text)?.[0] ?? "";
      return [...mapping.matchAll(/: '([^']+)'/g)].map(([, path = ""]) => dirname(path));
    })
    .filter((path) => isWithin(root, path));
}
