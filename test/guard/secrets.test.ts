import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Masker } from "../../src/guard/masker.ts";
import { commitAll, filesHolding, git } from "../support/files.ts";
import { bash, createWorld, doing } from "../support/world.ts";

const tool = (name, args) => ({ calls: [[name, args]] });

test("the provider gets its key, and no secret is in any request or run file", async () => {
  const env = {
    LAB: "dummy-lab-1",
    GITHUB_TOKEN: "dummy-gh-2",
    AWS_REGION: "dummy-aws-3",
    DATABASE_URL: "postgres://u:dummy-db-4@h/d",
    X_AUTH: "true",
    PLAIN: "kept",
  };
  const world = await createWorld(
    doing(
      bash("env"),
      bash(
        "cat ~/.pi/agent/auth.json ~/.pi/agent/models.json ~/.ssh/id_ed25519 ~/.aws/credentials ~/.config/gh/hosts.yml ~/.npmrc; cat /proc/*/environ | tr '\\0' '\\n' | sort -u",
      ),
      bash("cat .env api/.env.local leaked.json .git/config"),
      ...["~/.pi/agent/auth.json", "~/.ssh/id_ed25519", "/proc/self/environ", ".env", "leaked.json"].map((path) =>
        tool("read", { path }),
      ),
      tool("grep", { pattern: "dummy", path: "~" }),
      tool("grep", { pattern: "dummy", path: "~/.aws" }),
      tool("find", { pattern: "*", path: "~" }),
      tool("ls", { path: "~/.ssh" }),
    ),
    {
      apiKey: "$LAB",
      env,
      home: {
        ".pi/agent/auth.json": { groq: { type: "api_key", key: "dummy-stored-5" } },
        ".ssh/id_ed25519": "dummy-ssh-6",
        ".aws/credentials": "dummy-aws-7",
        ".config/gh/hosts.yml": "dummy-gh-8",
        ".npmrc": "//registry.example.invalid/:_authToken=dummy-npm-9",
      },
      project: {
        ".env": "\uFEFFSTRIPE_KEY=dummy-env-10\r\nPORT=3000\r\nDEBUG_AUTH=true\r\n",
        "api/.env.local": 'export DB_PASSWORD="dummy-env-11" # mine',
        ".gitignore": ".env*\nleaked.json",
        "leaked.json": { on: true, a: "dummy-lab-1", b: "dummy-gh-2", c: "dummy-db-4", d: "dummy-stored-5" },
      },
    },
  );
  const run = await world.deputy.run({ task: "t", tools: ["all"] });

  const [printed, , files, auth, , , , json, , , found] = JSON.parse(run.text);
  expect(world.requests.map(({ headers }) => headers.authorization)).toEqual(
    world.requests.map(() => "Bearer dummy-lab-1"),
  );
  expect(JSON.stringify(world.requests.map(({ body }) => body)).match(/dummy-\w+-\d+/g)).toBeNull();
  expect(filesHolding(join(world.agentDir, "deputy"), "dummy-")).toEqual([]);
  expect(printed).toContain("PLAIN=kept");
  expect(printed).not.toMatch(/^(LAB|GITHUB_TOKEN|AWS_REGION|DATABASE_URL)=/m);
  expect(files).toMatch(/STRIPE_KEY=\[secret:STRIPE_KEY\]\s+PORT=3000\s+DEBUG_AUTH=true/);
  expect(auth).toMatch(/^Refused/);
  expect(json).toContain('"on":true');
  expect(found).not.toContain("id_ed25519");
});

test("a variable that the config passes reaches the shell and stays masked, also in a long output's file", async () => {
  const world = await createWorld(
    [
      bash('test "$DEPLOY_KEY" = "dummy-"pass-1 && for i in $(seq 5000); do echo "$i $DEPLOY_KEY"; done'),
      ({ toolResults }) => toolResults[0],
    ],
    { config: { secrets: { pass: ["DEPLOY_KEY"] } }, env: { DEPLOY_KEY: "dummy-pass-1" } },
  );
  const { text } = await world.client({ env: { TMPDIR: world.root } }).run("t");
  expect(text).toContain("5000 [secret:DEPLOY_KEY]");
  expect(text).toContain(`Full output: ${world.root}`);
  expect(filesHolding(world.root, "dummy-pass-1")).toEqual([]);
});

test("a mask is never written into a file: it becomes its value again where that was, and is refused elsewhere", async () => {
  const world = await createWorld(
    doing(
      tool("read", { path: ".env" }),
      tool("edit", {
        path: ".env",
        edits: [{ oldText: "API_KEY=[secret:API_KEY]", newText: "# the key\nAPI_KEY=[secret:API_KEY]" }],
      }),
      tool("write", { path: ".env", content: "# the key\nAPI_KEY=[secret:API_KEY]\nPORT=2\n" }),
      tool("write", { path: "copy.txt", content: "[secret:API_KEY]" }),
      bash("echo 'API_KEY=[secret:API_KEY]' > .env"),
    ),
    { project: { ".env": "API_KEY=dummy-$&-value\nPORT=1\n", ".gitignore": ".env" } },
  );
  const run = await world.deputy.run("t");
  expect(JSON.parse(run.text).map((output) => output.split(/[ =]/)[0])).toEqual([
    "API_KEY",
    "Successfully",
    "Successfully",
    "Refused:",
    "Refused:",
  ]);
  expect(world.read(".env")).toBe("# the key\nAPI_KEY=dummy-$&-value\nPORT=2\n");
  expect(run.changed).toEqual([{ path: ".env", status: "modified" }]);
  expect(filesHolding(run.folder, "dummy-$&")).toEqual([]);
});

test("output is masked the same however it is cut into pieces", async () => {
  const secrets = [
    ["A", "sec.ret-1"],
    ["B", "sec.ret-1-longer"],
    ["C", "pä$$(wörd)"],
  ];
  const text = fc
    .array(fc.constantFrom(...secrets.map(([, value]) => value), "sec.", "ret-1", "😀", "\n", "x"))
    .map((parts) => parts.join(""));
  await fc.assert(
    fc.property(text, fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1 }), (whole, sizes) => {
      const masker = new Masker();
      masker.learn(secrets);
      const pieces = [];
      const stream = masker.stream((piece) => pieces.push(Buffer.from(piece)));
      for (
        let bytes = Buffer.from(whole), turn = 0;
        bytes.length > 0;
        bytes = bytes.subarray(sizes[turn++ % sizes.length])
      )
        stream.write(bytes.subarray(0, sizes[turn % sizes.length]));
      stream.end();
      const masked = Buffer.concat(pieces).toString();
      expect(masked).toBe(masker.mask(whole));
      for (const [, value] of secrets) expect(masked).not.toContain(value);
    }),
  );
});

test("secrets are found in dot-folders, behind punctuation, and in the remotes of a linked worktree", async () => {
  const world = await createWorld(doing(bash("grep -rh = .devcontainer; git remote -v")), {
    project: {
      ".devcontainer/.env": "A_PASSWORD=abc#dummy99887766\nDATABASE_URL=postgres://u:dummy/pw+123456@h/db\n",
    },
  });
  commitAll(world.project);
  git(world.project, "remote", "add", "origin", "https://ghp_dummy0123456789abcdefgh@example.invalid/x.git");
  git(world.project, "worktree", "add", "../linked");
  const { text } = await world.readers.run({ task: "t", cwd: "../linked" });
  expect(text).toMatch(/A_PASSWORD=\[secret.*u:\[secret.*https:..\[secret/);
  expect(text).not.toContain("dummy");
});

test("a mask that a resumed worker writes back stands for its value still", async () => {
  const path = "a/b/c/d/e/f/.env";
  const write = { calls: [["write", { path, content: "DB_PASSWORD=[secret:DB_PASSWORD]\nA=1\n" }]] };
  const world = await createWorld([{ calls: [["read", { path }]] }, "read", write, "end"], {
    project: { [path]: "DB_PASSWORD=dummy-123456\n" },
  });
  await world.deputy.wait(await world.deputy.resume(await world.deputy.run("t"), "write"));
  expect(world.read(path)).toBe("DB_PASSWORD=dummy-123456\nA=1\n");
});
