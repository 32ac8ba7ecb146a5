import { chmodSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commitAll, contentsOf, git, writeFiles } from "../support/files.ts";
import { bash, createWorld, doing, heldReply, ISOLATIONS } from "../support/world.ts";

const PRIVATE = [
  ".bashrc",
  ".python_history",
  ".some-new-cli/login",
  ".config/some-app/state",
  ".local/share/app/db",
  ".cache/mozilla/page",
  "Library/Mail/inbox",
  ".deployer/login",
  ".dotfiles/zshrc",
];
const NEEDED = [
  "Documents/notes",
  ".nvm/node",
  ".cache/pip/wheel",
  ".config/pip/pip.conf",
  ".local/share/pnpm/store/x",
  ".deployer/lib/code",
  ".dotfiles/gitconfig",
  ".opened/file",
];
const KINDS = {
  reader: { agent: "reviewer" },
  "in place": {},
  "--files": { files: [".env", "copy.txt"] },
  worktree: { worktree: true },
};
const read = (path) => ["read", { path }];

describe.each(Object.keys(ISOLATIONS))("with %s", (way) => {
  test("the home folder's hidden files are closed unless builds need them, and a tool can make its own", async () => {
    const all = [...PRIVATE, ...NEEDED].map((name) => `~/${name}`);
    const { config, env } = ISOLATIONS[way]();
    const world = await createWorld(
      doing(
        bash(
          `cat ${all.join(" ")} ~/.gitconfig 2>/dev/null; deploy; mkdir -p ~/.some-new-cli; echo own > ~/.some-new-cli/login; cat ~/.some-new-cli/login`,
        ),
        { calls: all.map(read) },
      ),
      {
        config: { ...config, sandbox: { read: ["~/.opened"] } },
        home: Object.fromEntries([...PRIVATE, ...NEEDED].map((name) => [name, `# ${name}\n`])),
      },
    );
    writeFiles(world.home, { ".deployer/bin/deploy": "#!/bin/sh\necho deployed\n" });
    chmodSync(join(world.home, ".deployer/bin/deploy"), 0o755);
    symlinkSync(".dotfiles/gitconfig", join(world.home, ".gitconfig"));
    const deputy = world.client({ env: { PATH: `${world.home}/.deployer/bin:${env?.PATH ?? world.env.PATH}` } });

    for (const kind of [{ agent: "reviewer" }, {}]) {
      const [shell, ...reads] = JSON.parse((await deputy.run({ task: "t", ...kind })).text);
      expect(shell).toBe(`${[...NEEDED, ".dotfiles/gitconfig"].map((name) => `# ${name}\n`).join("")}deployed\nown\n`);
      expect(reads.map((text) => /sandbox\.read/.test(text) || text.trim())).toEqual([
        ...PRIVATE.map(() => true),
        ...NEEDED.map((name) => `# ${name}`),
      ]);
    }
    expect(contentsOf(world.home)[".some-new-cli/login"]).toBe("# .some-new-cli/login\n");
  });
});

test("a search of the home folder, and a writer that works there, find nothing that is closed", async () => {
  const world = await createWorld(
    doing({ calls: [["grep", { pattern: "dummy-", path: "~" }]] }, bash("grep -rsh dummy- ~")),
    {
      home: { ".cli/login": "dummy-closed\n", "notes.txt": "dummy-open\n" },
    },
  );
  const run = await world.deputy.run({ task: "t", cwd: world.home, tools: ["grep", "bash", "write"] });
  expect(JSON.parse(run.text).map((text) => text.match(/dummy-\w+/g))).toEqual([["dummy-open"], ["dummy-open"]]);
});

test("a project in a hidden folder is open", async () => {
  const world = await createWorld(doing({ calls: [read("init.lua")] }, bash("cat init.lua ../other/login")), {
    home: { ".config/editor/init.lua": "mine\n", ".config/other/login": "dummy\n" },
  });
  const results = JSON.parse((await world.deputy.run({ task: "t", cwd: join(world.home, ".config/editor") })).text);
  expect(results).toEqual(["mine\n", expect.stringMatching(/^mine\ncat: .*No such file/)]);
});

const KEY = ["dummy", "4f9Qx7Lm2Zp8Rt5Wv1Ky"].join("-");
const LOCAL = "postgres://app:local-pass-1234@localhost/app";
const ENV = `PORT=3000\r\nAPI_KEY=${KEY}\r\nDATABASE_URL=${LOCAL}\r\nHF_TOKEN=passed-token-1234\r\n`;
const decoded = (text) => Buffer.from([...text.trim()].reverse().join(""), "base64").toString();
const SCRAMBLE = (name) => `base64 -w0 ${name} | rev`;

async function withEnvFile(script, { config, ...options } = {}) {
  const home = { ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n" };
  const world = await createWorld(script, {
    ...options,
    home,
    project: { "a.txt": "" },
    config: { ...config, verify: { rounds: 0 }, secrets: { pass: ["HF_TOKEN"] } },
  });
  commitAll(world.project);
  writeFiles(world.project, { ".env": ENV });
  return world;
}

describe.each(["overlays", "copies"])("with %s", (way) => {
  test.each(Object.keys(KINDS))(
    "the shell of a run (%s) has masks in an untracked secret file, and the user's check the real one",
    async (kind) => {
      const world = await withEnvFile(doing(bash(SCRAMBLE(".env"))), ISOLATIONS[way]());
      const run = await world.deputy.run({ task: "t", verify: [SCRAMBLE(".env")], ...KINDS[kind] });
      expect(decoded(JSON.parse(run.text)[0])).toBe(ENV.replace(KEY, "[secret:API_KEY]"));
      expect([decoded(run.verification[0].tail), run.changed, world.read(".env")]).toEqual([ENV, [], ENV]);
    },
  );

  test.each(["in place", "--files", "worktree"])(
    "a writer (%s) can change that file, and no mask lands in a file or a commit",
    async (kind) => {
      const edit = { calls: [["edit", { path: ".env", edits: [{ oldText: "3000", newText: "4000" }] }]] };
      const commits =
        "git add -A; git commit -qm all; git add -f .env; git commit -qm forced --no-verify; git reset -q";
      const world = await withEnvFile(
        doing(bash("echo MORE=1 >> .env"), edit, bash(`cp .env copy.txt; ${commits}`)),
        ISOLATIONS[way](),
      );
      const run = await world.deputy.run({ task: "t", ...KINDS[kind] });
      await world.deputy.apply(run);

      expect(contentsOf(world.project)).toEqual({ "a.txt": "", ".env": `${ENV.replace("3000", "4000")}MORE=1\n` });
      expect(run.warnings).toEqual([expect.stringMatching(/: copy\.txt$/)]);
      expect(git(world.project, "log", "--all", "-p")).not.toMatch(/API_KEY/);
      await world.deputy.undo(run);
      expect(world.read(".env")).toBe(ENV);
    },
  );
});

test("a secret file that the user replaces or adds during the run is masked, and a tracked one stays real", async () => {
  const think = heldReply();
  const world = await withEnvFile(
    (request) => [() => bash("true"), think][request.turn]?.(request) ?? request.toolResults.at(-1),
  );
  writeFiles(world.project, { "test/fixture.env": "API_KEY=tracked-7Hq2Lx9Vb4\n" });
  git(world.project, "add", "test");
  git(world.project, "commit", "-m", "fixture");
  const run = await world.deputy.start("t");
  await think.asked;
  writeFiles(world.project, { saved: `API_KEY=${KEY}2\n`, "secrets.yml": `token: ${KEY}3\n` });
  renameSync(join(world.project, "saved"), join(world.project, ".env"));
  think.give(bash(`cat .env secrets.yml test/fixture.env | ${SCRAMBLE("")}`));
  expect(decoded((await world.deputy.wait(run)).text)).toMatch(
    /^API_KEY=\[secret:.*\]\ntoken: \[secret:.*\]\nAPI_KEY=tracked-7Hq2Lx9Vb4\n$/,
  );
});

test("input that is piped after a task is masked, and the task's own words are not", async () => {
  const world = await createWorld();
  await world.cli(["run", `use TOKEN=${KEY}1`], { input: `API_KEY=${KEY}2\n` });
  expect(world.requests[0].said[0]).toMatch(new RegExp(`^use TOKEN=${KEY}1\n\nAPI_KEY=\\[secret:`));
});
