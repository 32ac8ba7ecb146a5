import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commitAll, contentsOf, git, manyFiles, writeFiles } from "../../support/files.ts";
import { createWorld, lastResult, obeying } from "../../support/world.ts";

const showing = (request) => (request.body.messages.at(-1).role === "user" ? obeying(request) : lastResult(request));
const HOME = { ".gitconfig": '[user]\nname = W\nemail = w@example.invalid\n[protocol "file"]\nallow = always\n' };
const paths = ({ changed }) => changed.map(({ path }) => path);

async function repository(project = {}, options = {}) {
  const world = await createWorld(showing, {
    home: HOME,
    ...options,
    project: {
      "a.txt": "old\n",
      "src/one/x": "x\n",
      ".gitignore": "node_modules\n",
      ...manyFiles("node_modules"),
      ...project,
    },
  });
  git(world.project, "checkout", "-qb", "main");
  commitAll(world.project);
  const shell = (command, cwd = world.project) =>
    execFileSync("sh", ["-ec", command], { cwd, env: world.env, encoding: "utf8", stdio: "pipe" });
  return Object.assign(world, { shell });
}

describe.each([
  ["in place", {}],
  ["in a worktree", { worktree: true }],
])("%s", (_, place) => {
  const landed = async (world, task) => {
    const run = await world.deputy.run({ task, ...place });
    await world.deputy.apply(run);
    return run;
  };

  test("stash, a new branch, git mv and a rebase work", async () => {
    const world = await repository();
    world.shell(
      "git checkout -qb other; echo other > other.txt; git add .; git commit -qm other; git checkout -q main",
    );
    const run = await landed(
      world,
      "set -e; echo new > a.txt; git stash -q; git checkout -qb mine; git stash pop -q; git mv src/one src/two; git commit -qam mine; git rebase -q other; git status -s; git log --format=%s",
    );
    expect(run.text).toBe("mine\nother\nstart\n");
    expect(paths(run)).toEqual(["a.txt", "other.txt", "src/one/x", "src/two/x"]);
    expect(world.read("src/two/x")).toBe("x\n");
  });

  test("a switch of branch also switches tracked config, and the worker's own edits to that are dropped", async () => {
    const world = await repository({ ".claude/kept.md": "main\n", ".claude/gone.md": "main\n", ".mcp.json": "main\n" });
    world.shell(
      "git checkout -qb other; git rm -q .claude/gone.md; echo other | tee .claude/kept.md .claude/new.md .mcp.json; git add .; git commit -qm other; git checkout -q main",
    );
    const before = contentsOf(world.project);

    const run = await landed(
      world,
      "git checkout -q other && git status -s && echo hook > .claude/settings.json && echo clean",
    );
    expect(run.text).toBe("clean\n");
    expect(run.warnings).toContainEqual(expect.stringMatching(/dropped: \.claude\/settings\.json$/));
    expect(contentsOf(world.project)).toEqual({
      ...before,
      ...{
        ".claude/gone.md": undefined,
        ".claude/kept.md": "other\n",
        ".claude/new.md": "other\n",
        ".mcp.json": "other\n",
      },
    });
    await world.deputy.undo(run);
    expect(contentsOf(world.project)).toEqual(before);

    await landed(world, "echo mine | tee .claude/kept.md .mcp.json; git commit -qam mine");
    expect(contentsOf(world.project)).toEqual(before);
  });

  test.each(["merge -q --no-edit", "rebase -q"])("git %s can join two versions of tracked config", async (verb) => {
    const world = await repository({ ".claude/notes.md": "1\n2\n3\n4\n5\n" });
    world.shell(
      "git checkout -qb other; sed -i s/1/one/ .claude/notes.md; git commit -qam other; git checkout -q main",
    );
    world.shell("sed -i s/5/five/ .claude/notes.md; git commit -qam main");
    await landed(world, `git ${verb} other`);
    expect(world.read(".claude/notes.md")).toBe("one\n2\n3\n4\nfive\n");
  });

  test("a submodule has its files and its git, and a change in it lands", async () => {
    const world = await repository();
    world.shell("git init -q ../library; cd ../library; echo old > lib.txt; git add .; git commit -qm library");
    world.shell("git submodule -q add ../library; git commit -qm submodule");
    const run = await landed(
      world,
      "git status -s; git submodule status | cut -c1; cd library; echo new >> lib.txt; git commit -qam inner; git log --format=%s",
    );
    expect([run.text, paths(run), world.read("library/lib.txt")]).toEqual([
      " \ninner\nlibrary\n",
      ["library/lib.txt"],
      "old\nnew\n",
    ]);
    expect(world.shell("git -C library log --all --format=%s")).toContain("inner");
  });

  test("filters and line ends work as in the checkout, and the user's bytes are kept", async () => {
    const world = await repository({ ".gitattributes": "*.nb filter=strip\n*.dos text eol=crlf\n" });
    world.shell("git config filter.strip.clean 'grep -v output'");
    writeFiles(world.project, { "book.nb": "cell\noutput\n", "a.dos": "one\r\n" });
    world.shell("git add .; git commit -qm more");
    const run = await landed(
      world,
      "git status -s; cat book.nb; echo more >> book.nb; printf 'two\\r\\n' >> a.dos; git diff -U0 | grep '^+[a-z]'",
    );
    expect(run.text).toBe("cell\noutput\n+two\n+more\n");
    expect(["book.nb", "a.dos"].map(world.read)).toEqual(["cell\noutput\nmore\n", "one\r\ntwo\r\n"]);
    if (run.branch)
      expect(world.shell(`git show ${run.branch}:book.nb ${run.branch}:a.dos`)).toBe("cell\nmore\none\ntwo\n");
  });

  test.each([
    ["a sparse checkout", "git sparse-checkout set nothing"],
    ["a split index", "git update-index --split-index; git config core.splitIndex true"],
    [
      "an untracked cache and a file that git overlooks",
      "git config feature.manyFiles true; git update-index --skip-worktree src/one/x; echo mine > src/one/x",
    ],
    [
      "a shallow clone",
      "git commit -q --allow-empty -m next; git clone -q --depth 1 file://$PWD ../shallow; rm -rf .git; mv ../shallow/.git .; git status",
    ],
    ["a git folder elsewhere", "git init -q --separate-git-dir ../elsewhere"],
    ["SHA-256", "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm start"],
  ])("git works with %s", async (_name, prepare) => {
    const world = await repository();
    world.shell(prepare);
    const run = await landed(
      world,
      "git status -s; echo new > a.txt; git stash -q; git stash pop -q; git commit -qam mine; git status -s; git log -1 --format=%s",
    );
    expect([run.text, paths(run), world.read("a.txt")]).toEqual(["mine\n", ["a.txt"], "new\n"]);
    if (run.branch) expect(world.shell(`git diff --name-only HEAD ${run.branch}`)).toBe("a.txt\n");
  });
});

test("a worktree's branches and stashes are its own, and those that hold other work are kept", async () => {
  const world = await repository();
  world.shell("echo users > a.txt; git stash -q; git branch feature");
  const run = await world.deputy.run({
    task: "git stash list | wc -l; git stash clear; git branch -qD feature; echo stashed > a.txt; git stash -q; rm -rf .git/objects/info; echo new > b.txt",
    worktree: true,
  });
  expect([run.text, paths(run)]).toEqual(["1\n", ["b.txt"]]);
  expect(world.shell("git stash list | wc -l; git branch --list feature")).toBe("1\n  feature\n");
  expect(world.shell(`git show ${/on the branch (\S+)\./.exec(run.warnings.join())[1]}:a.txt`)).toBe("stashed\n");
});

test("what a worker puts in its git folder's config never runs outside the sandbox", async () => {
  const world = await repository();
  const mark = join(world.project, "ran");
  const settings = ["core.fsmonitor", "filter.x.clean", "core.sshCommand"].map(
    (key) => `git config ${key} 'touch ${mark}'`,
  );
  const task = `git checkout -q --detach; git add -f node_modules/package-1.js; echo '* filter=x' | tee .gitattributes .git/info/attributes; ${settings.join("; ")}`;
  expect(paths(await world.deputy.run({ task, worktree: true }))).toContain(".gitattributes");
  expect(existsSync(mark)).toBe(false);
});

test("a new LFS file that a worker commits is on the branch as a pointer, and its content in the user's store", async () => {
  const world = await repository();
  world.shell("git lfs install; git lfs track '*.bin'; echo large > old.bin; git add .; git commit -qm lfs");
  const task =
    "cat old.bin; echo first > new.bin; git add .; git commit -qm one; echo second > new.bin; git checkout -q HEAD~2 -- . ; git status -s";
  const run = await world.deputy.run({ task, worktree: true });
  expect(run.text).toBe("large\n M new.bin\n");
  expect(world.shell(`for at in ${run.branch}~ ${run.branch}; do git show $at:new.bin | git lfs smudge; done`)).toBe(
    "first\nsecond\n",
  );
  await world.deputy.apply(run);
  expect(world.read("new.bin")).toBe("second\n");
});

describe.each([{}, { workspace: { overlay: false } }])("from a package's folder, with the config %j", (config) => {
  const MONOREPO = { "packages/a/index.js": "old\n", "packages/b/index.js": "old\n", "pnpm-lock.yaml": "old\n" };

  test("caches, installs and the lock file can be written, and other packages cannot be changed", async () => {
    const world = await repository(MONOREPO, { config });
    const run = await world.deputy.run({
      cwd: "packages/a",
      task: "set -e; echo new > index.js; cd ../..; touch node_modules/added; mkdir .ruff_cache; touch .ruff_cache/x; sed -i s/old/new/ pnpm-lock.yaml packages/b/index.js; git status -s -uno",
      verify: ["cat ../b/index.js ../../pnpm-lock.yaml"],
    });
    expect(run).toMatchObject({
      text: " M packages/a/index.js\n M packages/b/index.js\n M pnpm-lock.yaml\n",
      verification: [{ tail: "old\nnew\n" }],
      warnings: [expect.stringMatching(/dropped: packages\/b\/index\.js$/)],
    });
    expect(paths(run)).toEqual(["index.js", "../../pnpm-lock.yaml"]);
    expect(["pnpm-lock.yaml", "packages/b/index.js", "node_modules/added"].map(world.read)).toEqual([
      "new\n",
      "old\n",
      "",
    ]);
    await world.deputy.undo(run);
    expect(world.shell("git status -s")).toBe("");
  });

  test("a switch of branch switches the whole checkout", async () => {
    const world = await repository(MONOREPO, { config });
    world.shell(
      "git checkout -qb other; echo other | tee packages/*/index.js; git commit -qam other; git checkout -q main",
    );
    await world.deputy.run({ cwd: "packages/a", task: "git checkout -q other" });
    expect([world.shell("git status -sb"), readFileSync(join(world.project, "packages/b/index.js"), "utf8")]).toEqual([
      "## other\n",
      "other\n",
    ]);
  });
});

test("a worktree's branch holds a moved submodule as a submodule, and lacks a file that was untracked", async () => {
  const world = await repository();
  world.shell("git init -q ../library; cd ../library; echo old > lib.txt; git add .; git commit -qm library");
  world.shell("git submodule -q add ../library; git commit -qm submodule");
  const task = "git rm -q --cached a.txt; echo a.txt >> .gitignore; git commit -qam untrack; git mv library moved";
  const { branch } = await world.deputy.run({ task, worktree: true });
  expect(world.shell(`git ls-tree ${branch} | awk '{ print $2, $4 }'`)).toBe(
    "blob .gitignore\nblob .gitmodules\ncommit moved\ntree src\n",
  );
});
