import { appendFileSync, chmodSync, existsSync, globSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commitAll, contentsOf, git, scratchFolder, writeFiles } from "../support/files.ts";
import { randomSource } from "../support/secrets.ts";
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
    expect(contentsOf(join(world.home, ".some-new-cli")).login).toBe("# .some-new-cli/login\n");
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

test("a sandbox starts while other programs' folders in /tmp vanish", async () => {
  const world = await createWorld(doing(bash("echo started")), { home: { ".bashrc": "" } });
  // This `unshare` removes one of them before each start, and fails as a mount of that folder would.
  const [tools, doomed] = [scratchFolder("/var/tmp"), Array.from({ length: 4 }, () => scratchFolder("/tmp"))];
  const removal = `case $* in *--info-fd*) for one in ${doomed.join(" ")}; do ! rmdir $one || exit 1; done ;; esac`;
  writeFiles(tools, { unshare: `#!/bin/sh\n${removal}\nexec /usr/bin/unshare "$@"\n` });
  chmodSync(join(tools, "unshare"), 0o755);
  const run = await world.client({ env: { PATH: `${tools}:${world.env.PATH}` } }).run("t");
  expect([JSON.parse(run.text), doomed.filter(existsSync)]).toEqual([["started\n"], []]);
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
      expect(decoded(JSON.parse(run.text)[0])).toBe(
        ENV.replace(KEY, decoded(JSON.parse(run.text)[0]).match(/5ec2e7\w{20}/)),
      );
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
      expect(run.warnings).toEqual([expect.stringMatching(/[Mm]asks.*: copy\.txt$/)]);
      expect(git(world.project, "log", "--all", "-p")).not.toMatch(/API_KEY/);
      await world.deputy.undo(run);
      expect(world.read(".env")).toBe(ENV);
    },
  );
});

describe.each(["overlays", "copies"])("with %s", (way) => {
  test.each(["in place", "worktree"])(
    "a secret file stays masked when a writer (%s) renames its folder",
    async (kind) => {
      const look = bash(SCRAMBLE("build/.env"));
      const turns = [bash("git mv svc build; echo MORE=1 >> build/.env"), look, "done", look, "done"];
      const world = await withEnvFile(turns, ISOLATIONS[way]());
      writeFiles(world.project, { "svc/main.js": "", "svc/.env": `TOKEN=${KEY}2\n` });
      git(world.project, "add", "svc/main.js");
      const run = await world.deputy.run({ task: "t", ...KINDS[kind] });
      await world.deputy.stopService();
      await world.deputy.wait(await world.deputy.resume(run, "again"));
      await world.deputy.apply(run);

      for (const shown of world.requests.at(-1).toolResults.slice(1))
        expect(decoded(shown)).toMatch(/^TOKEN=5ec2e7\w+\nMORE=1\n$/);
      expect(world.read("build/.env")).toBe(`TOKEN=${KEY}2\nMORE=1\n`);
    },
  );

  test.each(["in place", "worktree"])(
    "a writer (%s) can back a secret file up, swap it and restore it",
    async (kind) => {
      const commands = ["cp .env .env.bak", "echo API_KEY=changeme > .env", SCRAMBLE(".env.bak"), "cp .env.bak .env"];
      const world = await withEnvFile(doing(...commands.map(bash)), ISOLATIONS[way]());
      const run = await world.deputy.run({ task: "t", ...KINDS[kind] });
      await world.deputy.apply(run);
      expect(decoded(JSON.parse(run.text)[2])).toMatch(/API_KEY=5ec2e7/);
      expect(run.warnings).toEqual([expect.stringMatching(/[Mm]asks.*: \.env\.bak$/)]);
      expect(contentsOf(world.project)).toEqual({ "a.txt": "", ".env": ENV });
    },
  );
});

test.each(["in place", "worktree"])(
  "a writer's (%s) copies of a secret never get its real value, and can be removed",
  async (kind) => {
    const commands = [
      "cp .env .env.bak; cp .env .env.old; cp .env secrets.yml; sleep 1000 >/dev/null 2>&1 &",
      SCRAMBLE(".env.bak"),
      "rm .env.old && echo removed; git add -f .env.bak; git commit -qm leak",
    ];
    const world = await withEnvFile(doing(...commands.map(bash)));
    const run = await world.deputy.run({ task: "t", ...KINDS[kind] });
    await world.deputy.apply(run);
    const [, copy, last] = world.requests.at(-1).toolResults;
    expect([decoded(copy), last]).toEqual([expect.stringMatching(/API_KEY=5ec2e7/), expect.stringMatching(/^removed/)]);
    expect(contentsOf(world.project)).toEqual({ "a.txt": "", ".env": ENV });
    expect(git(world.project, "log", "--all", "-p")).not.toMatch(/API_KEY/);
  },
);

test("a remote password stays masked when the worker points its address at this machine", async () => {
  const world = await withEnvFile(
    doing(bash('text=$(sed s/db.example.com/localhost/ .env); echo "$text" > .env'), bash(SCRAMBLE(".env"))),
  );
  writeFiles(world.project, { ".env": `DATABASE_URL=postgresql://app:${KEY}@db.example.com/app\n` });
  const run = await world.deputy.run("t");
  expect(decoded(JSON.parse(run.text)[1])).toMatch(/app:5ec2e7\w+@localhost/);
  expect(world.read(".env")).toBe(`DATABASE_URL=postgresql://app:${KEY}@localhost/app\n`);
});

test("a secret file that the worker wrote itself is not masked, and a tracked one never gets real values", async () => {
  const commands = [`echo TOKEN=${KEY}2 > own.env`, "sed -i s/TOKEN/A_TOKEN/ own.env; cp .env tracked.env"];
  const world = await withEnvFile(doing(...commands.map(bash)));
  writeFiles(world.project, { "tracked.env": "A=1\n" });
  git(world.project, "add", "tracked.env");
  git(world.project, "commit", "-m", "fixture");
  await world.deputy.run("t");
  expect([world.read("own.env"), world.read("tracked.env")]).toEqual([`A_TOKEN=${KEY}2\n`, "A=1\n"]);
});

test("a mask does not stay in the user's index", async () => {
  const world = await withEnvFile(doing(bash("echo a > a.txt; cp .env b.txt; git add -f .env a.txt b.txt")));
  const run = await world.deputy.run("t");
  expect(git(world.project, "diff", "--cached", "--name-only").trim()).toBe("a.txt");
  expect(JSON.parse(run.text)[0]).toMatch(/unstaged: \.env.*b\.txt/);
});

test.each([
  ["an append is merged with the user's change", "echo W=1 >> .env", "user", "U=1\nW=1\n"],
  ["an append survives a crash", "echo W=1 >> .env", "crash", "W=1\n"],
  ["a rewrite yields to the user's change, and says so", "echo W=1 > .env", "user", "U=1\n"],
])("in a secret file, %s", async (_name, command, event, added) => {
  const world = await withEnvFile([() => bash(`${command}; ${held.call[1].command}`), "done"]);
  const held = world.heldCommand();
  const started = await world.deputy.start("t");
  await held.begun();
  if (event === "user") appendFileSync(join(world.project, ".env"), "U=1\n");
  await (event === "user" ? held.release() : world.killService());
  const run = await world.deputy.wait(started);

  expect(world.read(".env")).toBe(ENV + added);
  const told = [run.warnings, world.requests.at(-1).toolResults].map((texts) => /\.env was dropped/.test(texts.join()));
  expect(told).toEqual(Array(2).fill(!added.includes("W")));
  if (event === "crash") expect(run.changed).toEqual([{ path: ".env", status: "modified" }]);
});

test("a write through a link to a secret file outside the project is dropped, and both sides are told", async () => {
  const world = await withEnvFile(doing(bash("echo W=1 >> .env")));
  renameSync(join(world.project, ".env"), join(world.root, "shared.env"));
  symlinkSync("../shared.env", join(world.project, ".env"));
  const run = await world.deputy.run("t");
  expect([run.text, ...run.warnings]).toEqual(Array(2).fill(expect.stringMatching(/shared\.env was dropped/)));
  expect(world.read(".env")).toBe(ENV);
});

test("the commit guard lets a worktree install hooks, and runs them", async () => {
  const install = 'hook=$(git rev-parse --git-path hooks)/commit-msg; echo "echo hooked" > $hook; chmod +x $hook';
  const world = await withEnvFile(
    doing(bash(`git config core.hooksPath || { ${install}; }; git commit -qm a --allow-empty`)),
  );
  expect(JSON.parse((await world.deputy.run({ task: "t", worktree: true })).text)).toEqual(["hooked\n"]);
});

test.each(["git add -A", "git add .", "git add x", "git -C .. add --all -v >/dev/null"])(
  "a writer in a subfolder stages all of its own with %s, and nothing outside",
  async (add) => {
    const world = await withEnvFile(
      doing(bash(`echo 2 > x; ${add}; git commit -qm x; git show --name-only --format=`)),
    );
    writeFiles(world.project, {
      "new/a/x": "1",
      "new/b": "mine",
      "a.txt": "mine",
      "docs/index.md": "mine",
      'my notes/é "*.md': "mine",
    });
    const run = await world.deputy.run({ task: "t", cwd: join(world.project, "new/a") });
    expect([JSON.parse(run.text), git(world.project, "diff", "--cached")]).toEqual([["new/a/x\n"], ""]);
  },
);

test("a spare copy keeps no secret file, and the next run has it again", async () => {
  const world = await withEnvFile(doing(bash("grep -c API_KEY .env")), ISOLATIONS.copies());
  const inSpares = (name) => globSync(`deputy/spares/*/${name}`, { cwd: world.agentDir }).length;
  for (const _ of [1, 2]) {
    expect(JSON.parse((await world.deputy.run({ task: "t", agent: "reviewer" })).text)).toEqual(["1\n"]);
    await expect.poll(() => [inSpares("a.txt"), inSpares(".env")], { timeout: 30_000 }).toEqual([1, 0]);
  }
});

test("the secret files that a command or a search names are masked, and so is the config that builds may read", async () => {
  const random = randomSource();
  const secret = () => `DUMMY${random(24)}7`;
  const env = (name) =>
    `DB_PASSWORD=DUMMY@${name}!pass#word\nADMIN_PASSWORD="DUMMY ${name} whale 7"\nMAPS=${secret()}\n`;
  const folders = ["cat", "cd", "glob/a", "grep/deep", "tool/deep"];
  const configs = {
    ".bundle/config": `BUNDLE_GEMS__INTERNAL: "me:DUMMY-words"\nBUNDLE_FURY__IO: "${secret()}"\n`,
    ".condarc": `channels: [https://conda.internal/t/${secret()}/main]\n`,
    ".gemrc": `:sources: [https://gems.internal/${secret()}/]\n`,
    ".config/nix/nix.conf": `access-tokens = git.internal=${secret()}\n`,
    ".sbt/1.0/credentials.sbt": `Credentials("realm", "host", "me", "${secret()}")\n`,
  };
  const commands = [
    "cat ~/cat/.env",
    "cd ~/cd && cat .env",
    "cat ~/glob/*/.env",
    "grep -rn . ~/grep",
    `cd; cat ${Object.keys(configs).join(" ")}`,
  ];
  const world = await createWorld(
    doing(...commands.map(bash), { calls: [["grep", { pattern: "=", path: "~/tool" }]] }),
    {
      home: { ...configs, ...Object.fromEntries(folders.map((name) => [`${name}/.env`, env(name)])) },
    },
  );
  const run = await world.deputy.run({ task: "t", tools: ["bash", "grep"] });
  expect(run.text).not.toContain("DUMMY");
  expect(JSON.parse(run.text).map((text) => text.match(/\[secret:/g).length)).toEqual([3, 3, 3, 3, 6, 3]);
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
    /^API_KEY=5ec2e7\w+\ntoken: 5ec2e7\w+\nAPI_KEY=tracked-7Hq2Lx9Vb4\n$/,
  );
});

test("input that is piped after a task is masked, and the task's own words are not", async () => {
  const world = await createWorld();
  await world.cli(["run", `use TOKEN=${KEY}1`], { input: `API_KEY=${KEY}2\n` });
  expect(world.requests[0].said[0]).toMatch(new RegExp(`^use TOKEN=${KEY}1\n\nAPI_KEY=\\[secret:`));
});
