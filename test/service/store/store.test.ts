import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, test } from "vitest";
import { MIGRATIONS, migrate } from "../../../src/service/store/migrations.ts";
import { scratchFolder } from "../../support/files.ts";
import { createWorld } from "../../support/world.ts";

const FORMATS = join(import.meta.dirname, "formats");

/** Each folder under formats/ is a state folder as that format wrote it, with its database as SQL. */
function restore(format, stateFolder, project = "/project") {
  cpSync(join(FORMATS, String(format), "runs"), join(stateFolder, "runs"), { recursive: true });
  const database = new DatabaseSync(join(stateFolder, "deputy.db"));
  database.exec(
    readFileSync(join(FORMATS, String(format), "deputy.sql"), "utf8").replaceAll('/project"', `${project}"`),
  );
  return database;
}

const formatOf = (database) => database.prepare("PRAGMA user_version").get().user_version;

// A format needs its sample once there is a step that leaves it.
test.each(MIGRATIONS.slice(1).map((_, index) => index + 1))(
  "a store of format %i opens whole, and its runs go on",
  async (format) => {
    const world = await createWorld(({ said }) => `heard ${said.join(" | ")}`);
    restore(format, join(world.agentDir, "deputy"), world.project).close();

    const finished = await world.deputy.get("finished");
    expect(finished).toMatchObject({
      task: "count the files",
      outcome: "done",
      text: "There is one file.",
      turns: 2,
      usage: { input: 200, output: 20 },
    });
    expect((await Array.fromAsync(world.deputy.events(finished))).at(-1)).toMatchObject({
      type: "ended",
      outcome: "done",
    });
    await world.deputy.resume(finished, "and again");
    expect(await world.deputy.wait(finished)).toMatchObject({
      outcome: "done",
      text: "heard count the files | and again",
    });

    expect(await world.deputy.wait("interrupted")).toMatchObject({
      outcome: "done",
      text: expect.stringMatching(/^heard think hard \| You were interrupted.* \| a steer$/),
    });
    expect(await world.deputy.wait("waiting")).toMatchObject({
      outcome: "done",
      text: expect.stringMatching(/run="interrupted".*attached text.*go last$/s),
    });
  },
);

// The sample is what the first release left when its service was stopped while a worker waited for an answer.
test("a question that the first release closed when it stopped is open again", async () => {
  const { deputy, agentDir, project, requests } = await createWorld(({ said }) => `heard ${said.at(-1)}`);
  restore("1-question", join(agentDir, "deputy"), project).close();

  expect(await deputy.wait("asker")).toMatchObject({ state: "asking", question: "Which file?" });
  expect(requests).toEqual([]);

  await deputy.steer("asker", "a.txt");
  expect(await deputy.wait("asker")).toMatchObject({ outcome: "done", text: "heard a.txt" });
});

test("later steps are applied in order and keep the runs; a step that fails changes nothing", () => {
  const database = restore(1, scratchFolder());
  const added = "ALTER TABLE runs ADD COLUMN extra TEXT DEFAULT 'x'";

  expect(() => migrate(database, [...MIGRATIONS, added, "NOT SQL"])).toThrow(/syntax error/);
  expect(formatOf(database)).toBe(1);

  migrate(database, [...MIGRATIONS, added, "UPDATE runs SET extra = extra || 'y'"]);
  expect(formatOf(database)).toBe(MIGRATIONS.length + 2);
  expect(
    database
      .prepare("SELECT extra FROM runs")
      .all()
      .map((row) => row.extra),
  ).toEqual(["xy", "xy", "xy"]);
});

test("a store from a newer Deputy is refused by name, and left as it is", async () => {
  const world = await createWorld();
  const database = restore(1, join(world.agentDir, "deputy"));
  database.exec("PRAGMA user_version = 99");

  expect(await world.cli(["status"])).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/format 99.*Update pi-deputy/),
  });
  expect(formatOf(database)).toBe(99);
});
