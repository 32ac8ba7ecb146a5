import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import { movePaths } from "../../src/core/paths.ts";
import { afterLanding, emptyChangeSet, stepsTo, withChanges } from "../../src/workspace/changes/change-set.ts";
import { VersionStore } from "../../src/workspace/changes/versions.ts";
import { applySteps, planSteps } from "../../src/workspace/changes/write-files.ts";
import { Copy } from "../../src/workspace/copies/copy.ts";
import { listFiles } from "../../src/workspace/files.ts";
import { Trash } from "../../src/workspace/trash.ts";
import { scratchFolder } from "../support/files.ts";

const edits = fc.array(
  fc.record({
    path: fc.array(fc.constantFrom("a", "b", "c"), { minLength: 1, maxLength: 3 }).map((names) => names.join("/")),
    kind: fc.constantFrom("file", "file", "executable", "link", "nothing"),
    text: fc.constantFrom("one", "two", "", "\r\n\0"),
  }),
  { maxLength: 6 },
);

/** A file takes the place of whatever is in its way. */
function edit(root, steps) {
  for (const { path, kind, text } of steps) {
    const file = join(root, path);
    for (const parent of path.split("/").map((_, depth, names) => join(root, ...names.slice(0, depth))))
      if (!lstatSync(parent, { throwIfNoEntry: false })?.isDirectory()) {
        rmSync(parent, { force: true });
        mkdirSync(parent);
      }
    rmSync(file, { recursive: true, force: true });
    if (kind === "link") symlinkSync(join(dirname(root), "outside"), file);
    else if (kind !== "nothing") writeFileSync(file, text);
    if (kind === "executable") chmodSync(file, 0o755);
  }
}

function filesIn(root, folder = "") {
  return readdirSync(join(root, folder), { withFileTypes: true }).flatMap((entry) => {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) return filesIn(root, path);
    const file = join(root, path);
    return [[path, entry.isSymbolicLink() ? readlinkSync(file) : `${lstatSync(file).mode} ${readFileSync(file)}`]];
  });
}

function folders() {
  const top = scratchFolder();
  const [checkout, own, outside] = ["checkout", "copy", "outside"].map((name) => join(top, name));
  for (const folder of [checkout, outside]) mkdirSync(folder);
  return {
    checkout,
    outside,
    copy: new Copy(own, new Trash(join(top, "trash"))),
    store: new VersionStore(join(top, "store")),
  };
}

test("whatever a worker and the user have changed, a reused copy is the checkout again, and nothing is written through a link", async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(fc.tuple(edits, edits), { minLength: 1, maxLength: 4 }), async (rounds) => {
      const { checkout, copy, outside } = folders();
      for (const [users, workers] of rounds) {
        edit(checkout, users);
        await copy.update(checkout, await listFiles(checkout));
        expect(filesIn(copy.path)).toEqual(filesIn(checkout));
        edit(copy.path, workers);
        await copy.revert(await listFiles(copy.path));
      }
      expect(readdirSync(outside)).toEqual([]);
    }),
  );
});

test("a copy's listing from the folders that it has read before is the same as a fresh one", async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(fc.tuple(edits, edits), { minLength: 2, maxLength: 4 }), async (rounds) => {
      const { checkout, copy } = folders();
      for (const [users, workers] of rounds) {
        edit(checkout, users);
        await copy.update(checkout, await listFiles(checkout));
        await listAsIfSettled(copy);
        edit(copy.path, workers);
        const listing = await listAsIfSettled(copy);
        expect([...listing]).toEqual([...(await listFiles(copy.path))]);
        await copy.revert(listing);
      }
    }),
    { numRuns: 30 },
  );
});

/** Lists the copy as if a minute had passed, and returns once the filesystem's clock has ticked. */
async function listAsIfSettled(copy) {
  const later = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 60_000);
  const listing = await copy.list().finally(() => later.mockRestore());
  const tick = () => {
    writeFileSync(`${copy.path}.clock`, "tick");
    return lstatSync(`${copy.path}.clock`).ctimeMs;
  };
  for (const before = tick(); tick() <= before; );
  return listing;
}

test("many files, which are copied by several threads, keep their bytes, modes and dates, and follow their folders", async () => {
  const { checkout, copy } = folders();
  const kinds = ["file", "executable", "link"];
  const files = Array.from({ length: 2100 }, (_, n) => ({
    path: `${n % 7}/${n % 5}/é${n}`,
    kind: kinds[n % 3],
    text: `${n}`,
  }));
  edit(checkout, files);
  chmodSync(join(checkout, "3"), 0o750);
  utimesSync(join(checkout, "0/0/é0"), 1000, 1000);
  const { copied, isExact } = await copy.update(checkout, await listFiles(checkout));

  expect([filesIn(copy.path), copied.length, isExact]).toEqual([filesIn(checkout), 2142, true]);
  expect([lstatSync(join(copy.path, "3")).mode & 0o777, lstatSync(join(copy.path, "0/0/é0")).mtimeMs]).toEqual([
    0o750, 1e6,
  ]);
  const order = [...copy.manifest.keys()];
  expect(order.filter((path, place) => order.indexOf(dirname(path)) > place)).toEqual([]);
  expect(copy.changesIn(await copy.list())).toEqual([]);
});

test("over any attempts and applies, apply makes the checkout the copy, and undo makes it what it was", async () => {
  await fc.assert(
    fc.asyncProperty(edits, fc.array(fc.tuple(edits, fc.boolean()), { maxLength: 3 }), async (start, attempts) => {
      const { checkout, copy, store, outside } = folders();
      edit(checkout, start);
      const before = filesIn(checkout);
      await copy.update(checkout, await listFiles(checkout));
      let set = emptyChangeSet(checkout);
      const land = async (direction) => {
        const steps = stepsTo(set, direction).map((step) => ({ ...step, store }));
        const plan = await planSteps(checkout, steps);
        expect(plan.conflicts).toEqual([]);
        await applySteps(checkout, plan.steps);
        set = afterLanding(set, direction);
      };

      for (const [steps, applies] of attempts) {
        const listing = await listFiles(copy.path);
        const versions = new Map();
        for (const path of listing.keys()) versions.set(path, await store.add(copy.path, path));
        edit(copy.path, steps);
        const now = await listFiles(copy.path);
        const changes = [];
        for (const path of copy.changesIn(now))
          changes.push({ path, from: versions.get(path), to: await store.add(copy.path, path) });
        copy.adopt(listing, now);
        set = withChanges(set, checkout, changes, "private", store);
        if (applies) await land("apply");
      }
      await land("apply");
      expect(filesIn(checkout)).toEqual(filesIn(copy.path));
      await land("undo");
      expect([filesIn(checkout), readdirSync(outside)]).toEqual([before, []]);
    }),
  );
});

test.each([
  ["#!/app/.venv/bin/python", "#!/copy/.venv/bin/python"],
  ["PATH=/app/bin:/usr/app:/app", "PATH=/copy/bin:/usr/app:/copy"],
  ['-I/app/src "file:///app"', '-I/copy/src "file:///copy"'],
  ["/application /app-2 ./app ../app/x", "/application /app-2 ./app ../app/x"],
])("moving /app turns %s into %s", (text, moved) => {
  expect(movePaths(text, "/app", "/copy")).toBe(moved);
});
