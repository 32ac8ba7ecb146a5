import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Masker } from "../../src/guard/secrets/masker.ts";
import { commitAll, filesHolding, git, writeFiles } from "../support/files.ts";
import { dummySecrets, privateKey, randomSource } from "../support/secrets.ts";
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
      config: { sandbox: { read: ["~/.git"] } },
      env,
      home: {
        ".pi/agent/auth.json": { groq: { type: "api_key", key: "dummy-stored-5" } },
        "notes.txt": "",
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
  // Outside a git repository, the find tool passes a flag that fd rejects before version 8.7.
  git(world.home, "init");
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
  expect(found).toContain("notes.txt");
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
  expect(text).toContain(`Full output: ${world.agentDir}`);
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

const random = randomSource();
const sent = (world) => JSON.stringify(world.requests.map(({ body }) => body));

test("a reviewer passes no secret to its model from files, git's history or a neighbour", async () => {
  const dummies = Object.values(dummySecrets());
  const notes = dummies.map(([text]) => text).join("\n\n");
  const world = await createWorld(
    doing(
      tool("read", { path: "notes.txt" }),
      bash("git log -p"),
      bash("cat ~/neighbour/.env"),
      tool("read", { path: "~/neighbour/.env" }),
    ),
    { project: { "notes.txt": notes }, home: { "neighbour/.env": "DB_PASSWORD=dummy-123456\n" } },
  );
  commitAll(world.project);
  const { text } = await world.readers.run("t");
  for (const result of JSON.parse(text)) expect(result).toContain("[secret:");
  const secrets = [...dummies.flatMap(([, some]) => some), "dummy-123456"];
  expect(secrets.filter((secret) => sent(world).includes(secret))).toEqual([]);
});

test("values of tracked secret files and of build tools' config are masked, also when they are encoded", async () => {
  const home = {
    ".yarnrc.yml": "npmAuthToken: dummy-yarn-1",
    ".m2/settings.xml": "<server><password>dummy-maven-2</password></server>",
    ".gradle/gradle.properties": "signing.password=dummy-gradle-3",
    ".config/pip/pip.conf": "index-url = https://me:dummy-pip-4@pypi.internal",
    ".cargo/config.toml": 'token = "dummy-cargo-5"',
    ".nuget/NuGet/NuGet.Config": '<add key="ClearTextPassword" value="dummy-nuget-6" />',
  };
  const project = {
    "config/secrets.yml": "password: dummy-tracked-7\n",
    "tls.key": privateKey(),
    "copies.txt": Object.values(home)
      .join()
      .match(/dummy-\w+-\d/g)
      .join("\n"),
  };
  const world = await createWorld(
    doing(bash("base64 config/secrets.yml"), bash("sed -n 5p tls.key; rev copies.txt; echo; base64 -w0 tls.key")),
    { home, project },
  );
  commitAll(world.project);
  const [encoded, others] = JSON.parse((await world.readers.run("t")).text);
  expect(encoded).toMatch(/^cGFzc3dvcmQ6I\w?\[secret:password\.\w+\]\S{0,4}\n$/);
  expect(others).toMatch(/^(\/?\+*\[secret:[\w.]+\]\n){7}/);
  expect(others).not.toMatch(/[\w+/]{60}/);
});

test("a value that was found by its shape is put back by a later attempt, and only where it still is", async () => {
  const [kept, gone] = [random(32), random(32)];
  const path = "config.ts";
  const write = (lines) => (request) =>
    tool("write", { path, content: `// new\n${request.toolResults[0].split("\n").slice(0, lines).join("\n")}` });
  const echo = ({ toolResults }) => bash(`echo '${toolResults[0]}' > ${path}`);
  const world = await createWorld(
    [
      tool("read", { path }),
      "read",
      tool("read", { path }),
      write(2),
      echo,
      write(1),
      ({ toolResults }) => JSON.stringify(toolResults.slice(2)),
    ],
    { project: { [path]: `apiKey = "${kept}";\napiKey = "${gone}";` } },
  );
  const run = await world.deputy.run("t");
  writeFiles(world.project, { [path]: `apiKey = "${random(32)}";\napiKey = "${kept}";` });
  const { text } = await world.deputy.wait(await world.deputy.resume(run, "write"));
  expect(JSON.parse(text).map((output) => output.split(" ")[0])).toEqual(["Refused:", "Refused:", "Successfully"]);
  expect(world.read(path)).toBe(`// new\napiKey = "${kept}";`);
});

test("a mask keeps its value when its name has got another one between attempts", async () => {
  const write = tool("write", { path: ".env", content: "PREVIOUS=[secret:API_KEY]\n" });
  const read = tool("read", { path: ".env" });
  const world = await createWorld([read, "read", read, write, "end"], { project: { ".env": "API_KEY=dummy-old-1\n" } });
  const run = await world.deputy.run("t");
  writeFiles(world.project, { ".env": "API_KEY=dummy-new-2\nOLD_KEY=dummy-old-1\n" });
  await world.deputy.wait(await world.deputy.resume(run, "write"));
  expect(world.read(".env")).toBe("PREVIOUS=dummy-old-1\n");
});

test("attachments and earlier results are masked, and the task is not", async () => {
  const [typed, attached, answered] = [1, 2, 3].map(() => `ghp_${random(36)}`);
  const world = await createWorld(({ said }) => (said[0] === "first" ? answered : "ok"), {
    apiKey: "!echo dummy-login-3",
    project: { ".env": "API_KEY=dummy-env-1\nPORT=1\n", "a.txt": `${attached} dummy-login-3` },
    home: { "far/secrets.yml": "password: dummy-far-2" },
  });
  await world.deputy.run({ task: "first", name: "first" });
  await world.cli(["run", "--after", "first", typed, "@.env", "@~/far/secrets.yml"]);
  await world.cli(["map", "--no-tools", "sum up", "a.txt"]);
  const [, second, third] = world.requests.map(({ said }) => said[0]);
  expect(second).toMatch(new RegExp(`\\[secret:TOKEN.*API_KEY=\\[secret:API_KEY\\]\nPORT=1.*${typed}`, "s"));
  expect(third).toContain("[secret:LOGIN]");
  expect(sent(world)).not.toMatch(new RegExp(`dummy-|${attached}|${answered}`));
});

test("a rewrite is sent masked and gets its values back, and fails if a mask comes back damaged", async () => {
  const text = `\ufeffold = "[secret:NOTE]"\r\ntoken = "${random(32)}"\r\nb = "dummy-env-1"\r\n${privateKey().replaceAll("\n", "\r\n")}`;
  const world = await createWorld(
    ({ said }) => {
      const [, name, file] = /<file name="(.*)">\n([\s\S]*)\n<\/file>/.exec(said[0]);
      return name === "good.txt" ? file.replace("old", "new") : file.replace("[secret:token", "[secret: token");
    },
    { env: { MY_TOKEN: "dummy-env-1" }, project: { "good.txt": text, "bad.txt": text.replace("[secret:NOTE]", "") } },
  );
  const { stderr } = await world.cli(["map", "--rewrite", "--name", "batch", "t", "good.txt", "bad.txt"]);
  expect(stderr).toMatch(/stands for no secret.*1 failed, 1 done|stands for no secret.*1 done, 1 failed/s);
  expect(sent(world)).not.toMatch(/dummy-|[\w+/]{32}/);
  await world.cli(["apply", "batch"]);
  expect(world.read("good.txt")).toBe(text.replace("old", "new"));
});
