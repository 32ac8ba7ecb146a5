#!/usr/bin/env node
import module from "node:module";
import { compareVersions, OLDEST_NODE } from "../core/semver.ts";

// This file is separate from cli.cjs so that an old Node gets a clear error, and the compile cache covers cli.cjs.
if (compareVersions(process.versions.node, OLDEST_NODE) < 0) {
  console.error(
    `deputy: This is Node ${process.versions.node}, and Deputy needs ${OLDEST_NODE} or newer. Install a newer Node.`,
  );
  process.exit(2);
}
module.enableCompileCache();
require("./cli.cjs");
