import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { compareVersions } from "../core/semver.ts";
import { packageRoot } from "./locations.ts";

/** One installed copy of Deputy. */
export interface Release {
  version: string;
  /** Tells two builds of the same version apart. */
  builtAt: number;
  node: string;
  service: string;
}

export function currentRelease(): Release {
  const root = packageRoot();
  const service = join(root, "dist", "service.cjs");
  const { version } = JSON.parse(readFileSync(join(root, "package.json"), "utf8")) as { version: string };
  return { version, builtAt: Math.floor(statSync(service).mtimeMs), node: nodeProgram(), service };
}

export function isNewer(a: Release, b: Release): boolean {
  return (compareVersions(a.version, b.version) || a.builtAt - b.builtAt) > 0;
}

/** In a standalone Pi, `process.execPath` is Pi itself and cannot run the service. */
function nodeProgram(): string {
  const isStandalone = process.versions.bun || process.getBuiltinModule("node:sea").isSea();
  return isStandalone ? "node" : process.execPath;
}
