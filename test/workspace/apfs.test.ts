import { execFileSync } from "node:child_process";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Checkpoints } from "../../src/workspace/git/checkpoint.ts";
import { Git, rawOf } from "../../src/workspace/git/git.ts";
import { commitAll, contentsOf, git, scratchFolder, writeFiles } from "../support/files.ts";
import { cloningFolder, HAS_MAC_FOLDERS, looseFolder } from "../support/filesystems.ts";
import { bash, createWorld, doing, obeying } from "../support/world.ts";

const [COMPOSED, DECOMPOSED] = ["caf\u00e9", "cafe\u0301"];
/** Without a sandbox, a copy lies at a path of its own, as on macOS. */
const config = { sandbox: "off", verify: { rounds: 0 } };

async function worldIn(parent, script, options) {
  const world = await createWorld(script, { parent, config, ...options });
  commitAll(world.project);
  return world;
}

describe.runIf(HAS_MAC_FOLDERS)("where names are found in any spelling", () => {
  // Two steps, because Linux takes both spellings for one file and would do nothing.
  const rename = (from, to) => `mv ${from} between && mv between ${to}`;

  test.each([{}, { worktree: true }, { files: ["docs"] }])(
    "a new spelling of a name is applied and undone, with %j",
    async (options) => {
      const project = { "docs/readme": "a\n", "docs/notes": "b\n", "docs/lib/c": "c\n", [`docs/${DECOMPOSED}`]: "d\n" };
      const world = await worldIn(await looseFolder(), obeying, { project });
      const renames = [
        rename("readme", "README"),
        rename("notes", "Notes"),
        rename("lib", "Lib"),
        rename(DECOMPOSED, COMPOSED),
      ];
      const run = await world.deputy.run({ task: `cd docs; ${renames.join("; ")}; echo B > Notes`, ...options });
      const after = { "docs/README": "a\n", "docs/Notes": "B\n", "docs/Lib/c": "c\n", [`docs/${COMPOSED}`]: "d\n" };
      expect(run).toMatchObject({ outcome: "done", changed: { length: 8 } });
      if (options.worktree) {
        const files = git(world.project, "ls-tree", "-rz", "--name-only", run.branch);
        expect(files.split("\0").slice(0, -1).sort()).toEqual(Object.keys(after).sort());
        await world.deputy.apply(run);
      }
      expect(contentsOf(world.project)).toEqual(after);
      await world.deputy.undo(run);
      expect(contentsOf(world.project)).toEqual(project);
    },
  );

  test("a new file does not replace one that the user has made meanwhile in another spelling", async () => {
    const world = await worldIn(await looseFolder(), obeying);
    const run = await world.deputy.run({ task: "echo worker > NOTES", worktree: true });
    writeFiles(world.project, { notes: "user\n" });
    expect((await world.deputy.apply(run)).conflicts).toEqual(["NOTES"]);
    expect(contentsOf(world.project)).toEqual({ notes: "user\n" });
  });

  test("a checkpoint holds a file under its new spelling only", async () => {
    const folder = await looseFolder();
    writeFiles(folder, { readme: "a\n" });
    const checkpoints = new Checkpoints(scratchFolder(), folder, undefined, { PATH: process.env.PATH });
    const before = await checkpoints.take();
    execFileSync("sh", ["-c", rename("readme", "README")], { cwd: folder });
    const changes = await checkpoints.changesBetween(before, await checkpoints.take());
    expect(changes.map(({ path, to }) => [path, Boolean(to)])).toEqual([
      ["README", true],
      ["readme", false],
    ]);
  });

  test("on macOS, a decomposed name goes into git composed, as git itself would add it", async () => {
    const folder = await looseFolder();
    git(folder, "init");
    writeFiles(folder, { [DECOMPOSED]: "" });
    const platform = vi.spyOn(process, "platform", "get").mockReturnValue("darwin");
    onTestFinished(() => platform.mockRestore());
    await new Git(folder, {}).feed(["update-index", "-z", "--add", "--stdin"], [rawOf(DECOMPOSED)]);
    expect(git(folder, "ls-files", "-z")).toBe(`${COMPOSED}\0`);
  });

  test("the file tools refuse a closed file in any spelling", async () => {
    const paths = ["~/library/data", "~/.cargo/CREDENTIALS.toml", "OPEN"];
    const world = await worldIn(await looseFolder(), doing(...paths.map((path) => ({ calls: [["read", { path }]] }))), {
      home: { "Library/data": "closed", ".cargo/credentials.toml": "closed" },
      project: { open: "open" },
    });
    const run = await world.deputy.run({ task: "t", worktree: true });
    expect(JSON.parse(run.text)).toEqual([...Array(2).fill(expect.stringMatching(/^Refused/)), "open"]);
  });
});

test.runIf(HAS_MAC_FOLDERS)("a worktree of clones is within any size limit, and its writes stay in it", async () => {
  const big = "x".repeat(3 * 2 ** 20);
  const world = await worldIn(
    await cloningFolder(),
    [bash("printf y | dd of=build/big conv=notrunc && echo new >> a.txt && wc -c < build/big"), "done"],
    {
      project: { ".gitignore": "build\n", "a.txt": "old\n", "build/big": big },
      config: { ...config, workspace: { maxCopyMb: 1 } },
    },
  );
  const run = await world.deputy.run({ task: "t", worktree: true });
  expect(world.requests.at(-1).toolResults[0]).toContain(String(big.length));
  expect([world.read("a.txt"), world.read("build/big")[0]]).toEqual(["old\n", "x"]);
  await world.deputy.apply(run);
  expect(world.read("a.txt")).toBe("old\nnew\n");
});
