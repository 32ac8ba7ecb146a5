import { globSync } from "node:fs";
import { join } from "node:path";
import { readSmallFile } from "../../system/files.ts";
import { projectOf } from "../../system/locations.ts";
import { Git, GitError } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";

/** Whether a run could have been told of a port: by `given`, which is its task and variables, or by the project's files. */
export async function knowsPort({ plan, gitEnv }: RunRecord, given: unknown, port: number): Promise<boolean> {
  const root = projectOf(plan.cwd);
  try {
    const envFiles = [root, plan.cwd].flatMap((cwd) => globSync(".env{,.*}", { cwd }).map((name) => join(cwd, name)));
    if (new RegExp(`(?<!\\d)${port}(?!\\d)`).test(JSON.stringify([given, plan.verify, envFiles.map(readSmallFile)])))
      return true;
    await new Git(root, gitEnv).bytes(["grep", "--quiet", "--untracked", "-I", "--word-regexp", String(port)]);
    return true;
  } catch (error) {
    // Where the files cannot be searched, it may.
    return !(error instanceof GitError && error.status === 1);
  }
}
