import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { globSync, readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, writeFiles } from "../../support/files.ts";
import { createWorld } from "../../support/world.ts";

const MB = 2 ** 20;
const timelineOf = ({ agentDir }) => join(agentDir, "deputy", "timeline");
const megabytesIn = (folder) => Number.parseInt(execFileSync("du", ["-sk", folder], { encoding: "utf8" }), 10) / 1024;

// Git stores the larger file in a pack, and the smaller one loose.
test.each([9, 2])("checkpoints of a %i MB file that keeps changing stay within their size", async (size) => {
  const limit = size * 4.5;
  const world = await createWorld(undefined, {
    config: { cleanup: { checkpointMaxMb: limit } },
    // It is larger than the limit, and costs the older checkpoints nothing.
    project: { "unchanged.bin": randomBytes(10 * MB) },
  });
  commitAll(world.project);
  const taken = [];
  for (let turn = 0; turn < 14; turn++) {
    const data = randomBytes(size * MB);
    writeFiles(world.project, { "data.bin": data });
    taken.unshift({ data, ...(await world.deputy.checkpoint(`turn ${turn}`)) });
    expect(megabytesIn(timelineOf(world))).toBeLessThan(10 + 3 * size + limit + 1);
  }

  const kept = await world.deputy.checkpoints();
  expect(kept.length).toBeGreaterThan(4);
  expect(kept.map(({ id }) => id)).toEqual(taken.slice(0, kept.length).map(({ id }) => id));
  await expect(world.deputy.restore(taken[kept.length].id)).rejects.toThrow("made room");
  rmSync(join(world.project, ".git"), { recursive: true });
  rmSync(join(world.project, "unchanged.bin"));
  for (const { id, data } of taken.slice(0, kept.length)) {
    await world.deputy.restore(id);
    expect(readFileSync(join(world.project, "data.bin")).equals(data)).toBe(true);
  }
  expect(readFileSync(join(world.project, "unchanged.bin"))).toHaveLength(10 * MB);
});

test("a deletion that is larger than the limit can be taken back two prompts later", async () => {
  const config = { cleanup: { checkpointMaxMb: 1 } };
  const world = await createWorld(undefined, { config, project: { "data.bin": randomBytes(5 * MB) } });
  const { id } = await world.deputy.checkpoint("tidy up");
  rmSync(join(world.project, "data.bin"));
  for (const label of ["where is my data?", "find it"]) await world.deputy.checkpoint(label);
  expect(await world.deputy.restore(id)).toMatchObject({ changed: [{ path: "data.bin", status: "added" }] });
});

test("an expired checkpoint leaves the disk while its project goes on", async () => {
  const world = await createWorld(undefined, { project: { "data.bin": randomBytes(5 * MB) } });
  await world.deputy.checkpoint("old");
  const [path] = globSync(join(timelineOf(world), "*/*.json"));
  const then = new Date(Date.now() - 40 * 86_400_000);
  writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, "utf8")), at: then }));
  utimesSync(path, then, then);
  writeFiles(world.project, { "data.bin": "small" });

  await world.deputy.checkpoint("new");
  expect(await world.deputy.checkpoints()).toMatchObject([{ label: "new" }]);
  expect(megabytesIn(timelineOf(world))).toBeLessThan(1);
});
