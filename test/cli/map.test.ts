import { chmodSync, existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, contentsOf, writeFiles } from "../support/files.ts";
import { bash, createWorld, heldReply, refusal } from "../support/world.ts";

const fileIn = ({ said }) => /<file name=.*>\n([\s\S]*)\n<\/file>/.exec(said[0])[1];
const shout = (request) => `\`\`\`\n${fileIn(request).toUpperCase()}\n\`\`\``;

test("each run changes only its own file, side by side, and a path stays text in a command", async () => {
  const odd = `it's "$(touch pwned)", $&.txt`;
  const both = Promise.withResolvers();
  let arrived = 0;
  const world = await createWorld(
    async ({ turn, said }) => {
      if (turn > 0) return "ok";
      if (++arrived === 2) both.resolve();
      await both.promise;
      const write = (path) => ["write", { path, content: "new" }];
      return { calls: [write(/^Edit (.*)/.exec(said[0])[1]), write("other.txt")] };
    },
    { project: { "a.txt": "old", [odd]: "old", "other.txt": "old" } },
  );
  const verify = ["--verify", "grep -q new {}", "--verify", `grep -q new "./{}"`];
  const input = `\ufeffa.txt\r\n\r\n${odd}\r\n./a.txt\r\n`;
  const { status, stdout, stderr } = await world.cli(["map", "Edit {}", "--name", "edit", ...verify], { input });

  expect([status, stdout]).toEqual([0, expect.stringContaining("==> a.txt: done <==\nok\n")]);
  expect(stderr).toMatch(/FILE +OUTCOME.*a\.txt +done.*edit: 2 done · \$0\.0080/s);
  expect(contentsOf(world.project)).toEqual({ "a.txt": "new", [odd]: "new", "other.txt": "old" });
  await world.cli(["undo", "edit"]);
  expect([world.read("a.txt"), world.read(odd)]).toEqual(["old", "old"]);
});

test("a rewrite writes nothing until the batch is applied, keeps each file's habits, and rejects bad replies", async () => {
  const replies = { cut: { text: "CU", finish: "length" }, lazy: "LAZY\n// ... rest of the file", none: "" };
  const project = {
    "dos.txt": "\ufeffone\r\ntwo\r\n",
    "run.sh": "bare",
    "binary.bin": Buffer.from([0, 1]),
    ...Object.fromEntries(Object.keys(replies).map((name) => [name, `${name}\n`])),
  };
  const world = await createWorld((request) => replies[fileIn(request).trim()] ?? shout(request), { project });
  chmodSync(join(world.project, "run.sh"), 0o750);
  const before = contentsOf(world.project);

  const { status, stderr } = await world.cli(["map", "--rewrite", "--name", "up", "Shout", ...Object.keys(project)]);
  expect([status, world.requests.flatMap(({ tools }) => tools)]).toEqual([1, []]);
  expect(stderr).toMatch(
    /leaves out part.*is binary.*up: 2 failed, 1 partial, 1 not started, 2 done.*deputy apply up/s,
  );
  expect(contentsOf(world.project)).toEqual(before);
  expect((await world.cli(["diff", "up"])).stdout).toMatch(/\+TWO\r\n.*\+BARE\n\\ No newline/s);
  expect((await world.cli(["clean", "up"])).stdout).toContain("never applied");

  writeFiles(world.project, { "run.sh": "the user's" });
  expect(await world.json(["apply", "up"])).toEqual({ changed: [], conflicts: ["run.sh"] });
  writeFiles(world.project, { "run.sh": "bare again" });
  await world.cli(["map", "--rewrite", "--name", "up", "Shout"], { input: '"run\\056sh"\ndos.txt\n' });
  await world.cli(["apply", "up"]);
  expect(["dos.txt", "run.sh", "lazy"].map(world.read)).toEqual(["\ufeffONE\r\nTWO\r\n", "BARE AGAIN", "lazy\n"]);
  expect(statSync(join(world.project, "run.sh")).mode & 0o777).toBe(0o750);
  await world.cli(["undo", "up"]);
  expect(contentsOf(world.project)).toEqual({ ...before, "run.sh": "bare again" });
});

test("a named batch that is run again does only what is not done, and no other task", async () => {
  const world = await createWorld(
    ({ said, model }) => (said[0] === "b" && model === "main" ? refusal(400, "no") : "ok"),
    {
      project: { a: "", b: "", c: "" },
    },
  );
  const map = (...more) => world.cli(["map", "--name", "job", "--agent", "explorer", ...more]);
  expect((await map("{}", "a", "b")).status).toBe(1);
  expect((await map("{}", "a", "b", "c", "--model", "other")).status).toBe(0);
  expect(world.requests.map(({ said }) => said[0]).sort()).toEqual(["a", "b", "b", "c"]);
  expect((await world.json(["wait", "job"])).map(({ outcome }) => outcome)).toEqual(["done", "done", "done"]);
  expect(await map("else", "a")).toMatchObject({ status: 2, stderr: expect.stringContaining("has another task") });
});

test("a batch in the background is waited for and cancelled by its name, and Ctrl-C cancels one in the foreground", async () => {
  const reply = heldReply();
  const world = await createWorld(reply, { project: { a: "", b: "" }, config: { maxConcurrent: 1 } });
  const foreground = world.cli(["map", "t", "a", "b"]);
  await Promise.all([reply.asked, foreground.says("stderr", /Batch/)]);
  foreground.child.kill("SIGINT");
  expect((await foreground).stderr).toContain("2 cancelled");

  const name = (await world.cli(["map", "t", "a", "--bg"])).stdout.trim();
  expect((await world.cli(["wait", name, "--timeout", "0"])).status).toBe(124);
  expect(await world.json(["cancel", name])).toMatchObject([{ outcome: "cancelled", file: "a" }]);
});

test("a batch of worktrees is applied by its name", async () => {
  const world = await createWorld([({ said }) => bash(said[0].split("\n")[0].replace("edit", "echo new >")), "ok"], {
    project: { a: "old", b: "old" },
  });
  commitAll(world.project);
  await world.cli(["map", "edit {}", "a", "b", "--worktree", "--name", "trees"]);
  expect((await world.json(["apply", "trees"])).changed).toHaveLength(2);
  expect(contentsOf(world.project)).toEqual({ a: "new\n", b: "new\n" });
});

test.each([
  [["t", "a", "missing"], "no file missing"],
  [["t"], "no files"],
  [["t", "a", "--rewrite", "--worktree"], "cannot take --worktree"],
  [["t", ".env", "--rewrite"], "holds secrets"],
  [["t", "a", "--model", "nope"], 'no model "nope"'],
])("map %j starts nothing", async (args, message) => {
  const world = await createWorld(undefined, { project: { a: "", ".env": "A=1" } });
  expect(await world.cli(["map", ...args])).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
  expect(existsSync(join(world.agentDir, "deputy", "runs"))).toBe(false);
});

test("an undo of a batch takes back each run whole, and leaves one whose file has changed since", async () => {
  const files = ["a.txt", "b.txt", "c.txt"];
  const world = await createWorld(
    ({ said, turn }) =>
      turn === 0 ? { calls: [["write", { path: said[0].split("\n")[0], content: "new\n" }]] } : "ok",
    { project: Object.fromEntries(files.map((file) => [file, "old\n"])) },
  );
  await world.cli(["map", "--name", "all", "{}", ...files]);
  expect(String(await world.deputy.diff("all")).match(/^\+new$/gm)).toHaveLength(3);
  writeFiles(world.project, { "b.txt": "mine\n" });

  expect(await world.deputy.undo("all")).toMatchObject({ changed: { length: 2 }, conflicts: ["b.txt"] });
  expect(files.map(world.read)).toEqual(["old\n", "mine\n", "old\n"]);
  await world.deputy.apply("all");
  expect(files.map(world.read)).toEqual(["new\n", "mine\n", "new\n"]);
});

test("an undo of a batch keeps the old version of a log that has grown with the run that changed it", async () => {
  const files = ["a.log", "b.txt"];
  const world = await createWorld(
    ({ said, turn }) =>
      turn === 0 ? { calls: [["write", { path: said[0].split("\n")[0], content: "new\n" }]] } : "ok",
    { project: Object.fromEntries(files.map((file) => [file, "old\n"])) },
  );
  const { runs } = await world.deputy.map(files, { name: "all", task: "{}" });
  await world.deputy.wait(runs);
  writeFiles(world.project, { "a.log": "new\nmore\n" });

  await world.deputy.undo("all");
  expect(files.map(world.read)).toEqual(["new\nmore\n", "old\n"]);
  expect(contentsOf(join(world.agentDir, "deputy/runs", runs[0], "before"))).toEqual({ "a.log": "old\n" });
});

test("items are text: they need no file, stay one word in a check, and can name a scope", async () => {
  const odd = `-it's "$(touch pwned)"`;
  const world = await createWorld(({ turn, said }) => {
    const [, name] = /^Write (.*)/.exec(said[0]) ?? [];
    return name && turn === 0 ? { calls: [["write", { path: `notes/${name}.txt`, content: name }]] } : said[0];
  });
  const read = await world.json(["map", "--items", "--no-tools", "Is {} used?", "@types/node", "a b", "a b"]);
  expect(read).toMatchObject(["@types/node", "a b"].map((file) => ({ file, text: `Is ${file} used?` })));

  const flags = ["--items", "--files", "notes/{}.txt", "--verify", "grep -qF -e {} notes/{}.txt"];
  const { status } = await world.cli(["map", ...flags, "Write {}"], { input: `\ufeffone \r\n\r\n${odd}\r\n` });
  expect([status, contentsOf(world.project)]).toEqual([0, { "notes/one.txt": "one", [`notes/${odd}.txt`]: odd }]);

  const before = world.requests.length;
  for (const args of [
    ["--items", "--rewrite", "t", "x"],
    ["--items", "t", "x".repeat(10_001)],
    ["t", "x"],
  ])
    expect((await world.cli(["map", ...args])).status).toBe(2);
  expect(world.requests).toHaveLength(before);
});
