import { expect, test } from "vitest";
import { git } from "../../support/files.ts";
import { bash, createWorld } from "../../support/world.ts";

const reporting = (result) => ({ calls: [["subagent_report", result]] });
const DONE = "I made the change.";

async function committed(script, project, config) {
  const world = await createWorld(script, { project, config });
  git(world.project, "add", ".");
  git(world.project, "commit", "-m", "First");
  return world;
}

test("review keeps the findings that a second worker cannot refute, and says what nobody reviewed", async () => {
  const finding = (line) => ({ file: "a.js", line, fault: `fault ${line}`, trigger: "run it" });
  const world = await createWorld(({ said: [task] }) => {
    if (task.includes("refute")) return reporting({ refuted: task.includes("fault 2"), reason: "I ran it." });
    if (task.includes("leaked secrets")) return { status: 400, body: { error: { message: "no" } } };
    return reporting({ findings: task.includes("wrong results") ? [finding(2), finding(1)] : [] });
  });
  expect((await world.json(["flow", "review", "the last commit"])).report).toMatchObject({
    ...{ confirmed: [finding(1)], refuted: [finding(2)] },
    ...{ unchecked: [], unreviewed: ["safety"] },
  });
  expect(world.requests[0].said[0]).toContain("Review the last commit.");
});

test("fix builds on each failed round, and changes the checkout only when the check passes", async () => {
  const reply = ({ turn }) => (turn === 0 ? bash("echo x >> count.txt") : DONE);
  const world = await committed(reply, { "count.txt": "" }, { verify: { rounds: 0 } });
  const verify = "test $(wc -l < count.txt) -eq 2";
  const short = await world.deputy.flow({ flow: "fix", args: { verify, rounds: 1 } });
  expect(short).toMatchObject({ outcome: "failed", error: expect.stringContaining("still fail") });
  expect(world.read("count.txt")).toBe("");
  expect(await world.json(["flow", "fix", verify])).toMatchObject({ report: { rounds: 2, changed: ["count.txt"] } });
  expect(world.read("count.txt")).toBe("x\nx\n");
});

test("fix lists what its failed rounds changed, because that lands too", async () => {
  const reply = ({ turn, said }) => (turn > 0 ? DONE : bash(`echo x > ${/Another worker/.test(said[0]) ? "b" : "a"}`));
  const world = await committed(reply, { a: "", b: "" }, { verify: { rounds: 0 } });
  const run = await world.deputy.flow({ flow: "fix", args: "test -s b" });
  expect(run.changed.map(({ path }) => path)).toEqual(["a", "b"]);
  expect((await world.cli(["diff", run.id])).stdout.match(/^\+\+\+ .*/gm)).toEqual(["+++ b/a", "+++ b/b"]);
  await world.deputy.undo(run);
  expect(await world.cli(["apply", run.id])).toMatchObject({ status: 0 });
  expect([world.read("a"), world.read("b")]).toEqual(["x\n", "x\n"]);
});

test("migrate lands the files that pass together, and fails for one that does not", async () => {
  const reply = ({ said: [task], turn }) => {
    const file = /Do this in (\S+) only/.exec(task)?.[1];
    if (!file) return reporting({ files: ["a.txt", "b.txt", "c.txt"] });
    return turn === 0 && file !== "c.txt" ? bash(`echo ${file === "bad.txt" ? "broken" : "new"} > ${file}`) : DONE;
  };
  const project = Object.fromEntries(["a", "b", "c", "d", "bad"].map((name) => [`${name}.txt`, "old\n"]));
  const world = await committed(reply, project, { verify: { rounds: 0 } });
  expect((await world.json(["flow", "migrate", "Renew it."])).report).toEqual({
    landed: ["a.txt", "b.txt"],
    unchanged: ["c.txt"],
  });
  const args = { task: "Renew it.", files: ["bad.txt", "d.txt"], verify: "! grep -q broken *.txt" };
  const run = await world.deputy.flow({ flow: "migrate", args });
  expect(run).toMatchObject({ outcome: "failed", error: expect.stringMatching(/1 of 2 files landed.*bad\.txt/) });
  expect(["a", "d", "bad"].map((name) => world.read(`${name}.txt`))).toEqual(["new\n", "new\n", "old\n"]);
});
