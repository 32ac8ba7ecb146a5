#!/usr/bin/env node
import module from "node:module";
import { compareVersions, OLDEST_NODE } from "../core/semver.ts";

// Kept apart from the command line itself, so that an old Node gets a sentence and a new one its compile cache.
if (compareVersions(process.versions.node, OLDEST_NODE) < 0) {
  console.error(
    `deputy: This is Node ${process.versions.node}, and Deputy needs ${OLDEST_NODE} or newer. Install a newer Node.`,
  );
  process.exit(2);
}
module.enableCompileCache();
require("./cli.cjs");
