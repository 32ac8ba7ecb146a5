import { execFileSync } from "node:child_process";
import { chmodSync, renameSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { filesIn } from "../../src/dashboard/patch.ts";
import { commitAll, git, scratchFolder, writeFiles } from "../support/files.ts";

function diffAfter(before, change, maxChars) {
  const folder = scratchFolder();
  git(folder, "init");
  writeFiles(folder, { kept: "", ...before });
  commitAll(folder);
  change(folder);
  git(folder, "add", "-A");
  return filesIn(String(execFileSync("git", ["diff", "--cached", "--binary", "-M"], { cwd: folder })), maxChars);
}

test.each([
  "né.txt",
  "two words",
  'a "quote"',
  "a\ttab",
  "b/in b/x",
  "back\\slash",
  "a/a",
  "x 2020-01-01 10:00:00 +0100",
])("the name %j is read from every kind of change", (name) => {
  const seen = (before, change) =>
    diffAfter(before, change).map(({ status, path, oldPath }) => [status, path, oldPath]);
  const write = (content) => (folder) => writeFiles(folder, { [name]: content });
  for (const content of ["text\n", "\0binary", ""])
    expect(seen({}, write(content))).toEqual([["added", name, undefined]]);
  const old = { [name]: "old\n" };
  expect(seen(old, write("new\n"))).toEqual([["modified", name, undefined]]);
  expect(seen(old, (folder) => chmodSync(join(folder, name), 0o755))).toEqual([["modified", name, undefined]]);
  expect(seen(old, (folder) => renameSync(join(folder, name), join(folder, `${name}2`)))).toEqual([
    ["renamed", `${name}2`, name],
  ]);
});

test("a large file is left out, and hides none of the files after it", () => {
  const files = diffAfter({}, (folder) => writeFiles(folder, { "a.lock": "line\n".repeat(500), z: "code\n" }), 1000);
  expect(files).toMatchObject([
    { path: "z", added: 1, isLeftOut: false },
    { path: "a.lock", status: "added", isLeftOut: true },
  ]);
});

test("every changed line is shown as it is, with its number, whatever it looks like", async () => {
  const line = fc.constantFrom(
    ...["", "a", "b", " ", "-- a/x", "++ b/x", "@@ -1 +1 @@", "diff --git a/y b/y", "\\ No newline at end of file"],
    ...["x \\ No newline at end of file", "dos\r", "a\rb", "GIT binary patch", "Binary files a and b differ"],
  );
  const text = fc.array(line, { minLength: 1, maxLength: 12 });
  const property = fc.property(text, text, fc.constantFrom("\n", "\nend"), (before, after, end) => {
    const [old, now] = [`${before.join("\n")}\n`, after.join("\n") + end];
    fc.pre(old !== now);
    const files = diffAfter({ f: old }, (folder) => writeFiles(folder, { f: now }));
    expect(files.map(({ path }) => path)).toEqual(["f"]);
    const lines = files[0].hunks.flat();
    const sides = { before: old.split("\n"), after: now.split("\n") };
    for (const one of lines)
      for (const side of ["before", "after"]) if (one[side]) expect(one.text).toBe(sides[side][one[side] - 1]);
    const count = (kind) => lines.filter((one) => one.kind === kind).length;
    expect(count("plus") - count("minus")).toBe(after.length + (end === "\n" ? 0 : 1) - before.length);
  });
  await fc.assert(property, { numRuns: 60 });
});
