import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createCluster } from "../support/cluster.ts";
import { commitAll, filesHolding, git, ROOT, scratchFolder, writeFiles } from "../support/files.ts";
import { dummySecrets } from "../support/secrets.ts";
import { bash, createWorld, lastResult, obeying } from "../support/world.ts";

test("only what a node lacks travels, and a node that joins later still gets it all", async () => {
  const world = await createCluster([bash("wc -c < big.bin; cat a.txt"), lastResult], {
    project: { "big.bin": randomBytes(2_000_000) },
  });
  const redis = world.redis();
  const traffic = async () =>
    [...(await redis.info("stats")).matchAll(/total_net_(?:in|out)put_bytes:(\d+)/g)].reduce(
      (sum, [, bytes]) => sum + Number(bytes),
      0,
    );
  const runOn = (on, text) => {
    writeFiles(world.project, { "a.txt": text });
    return world.readers.run({ task: "t", on });
  };
  await world.node("one", { args: ["--label", "one"] });
  await runOn("one", "first");
  const before = await traffic();
  expect(before).toBeGreaterThan(4_000_000);
  expect((await runOn("one", "second")).text).toBe("2000000\nsecond");
  expect((await traffic()) - before).toBeLessThan(500_000);

  await world.node("two", { args: ["--label", "two"] });
  commitAll(world.project);
  expect((await runOn("two", "third")).text).toBe("2000000\nthird");
});

test("no secret enters the queue: variables and env files stay behind, and text that holds one is refused", async () => {
  const [inEnv, inFile] = ["a-value-of-the-caller-1", "a-value-in-a-file-2"];
  const world = await createCluster([bash("ls -A; echo $PLAIN $MY_TOKEN"), lastResult], { env: { MY_TOKEN: inEnv } });
  writeFiles(world.project, { ".env": `DB_PASSWORD=${inFile}\n`, "a.txt": dummySecrets().TypeScript[0] });
  const run = await world.readers.start({ task: "t", remote: true, env: { PLAIN: "plain" } });
  const refused = (work, words) => expect(work).rejects.toThrow(new RegExp(`${words}.* no secret may enter`));
  await refused(world.deputy.start({ task: "t", remote: true, env: { API_KEY: "x" } }), "API_KEY looks secret");
  await refused(world.deputy.start({ task: `use ${inEnv}`, remote: true }), "MY_TOKEN");
  await refused(world.deputy.start({ task: "t", remote: true, attach: [".env"] }), "DB_PASSWORD");
  await refused(world.deputy.steer(run, `use ${inFile}`), "DB_PASSWORD");
  await refused(
    world.deputy.start({ task: "t", remote: true, schema: { type: "string", description: inEnv } }),
    "MY_TOKEN",
  );
  const [token] = dummySecrets().GitHub[1];
  writeFiles(world.home, { "a.ts": `const a = "${inEnv}";` });
  await refused(world.deputy.start({ task: `use ${token}`, remote: true }), "TOKEN");
  await expect(world.cli(["map", "--remote", "--rewrite", "t", "a.ts"], { cwd: world.home })).resolves.toMatchObject({
    stderr: expect.stringContaining("a.ts holds the value of MY_TOKEN"),
  });
  writeFiles(world.project, { "é b.db": `\0\r${inEnv}` });
  await refused(world.deputy.start({ task: "t", remote: true }), "in é b.db holds the value of MY_TOKEN");
  expect(git(world.project, "branch", "--list", "deputy/*").trim()).toBe(`deputy/${run.id}`);

  await world.node("one");
  expect((await world.deputy.wait(run)).text).toBe(".git\na.txt\nplain\n");
  const [, folder] = await world.redis().config("GET", "dir");
  expect(filesHolding(folder, "PLAIN")).not.toEqual([]);
  for (const secret of [inEnv, inFile]) expect(filesHolding(folder, secret)).toEqual([]);
});

test("a workspace above the limit is refused, and nothing is left of the run", async () => {
  const world = await createCluster();
  // Stored without compression, so that git neither shrinks it nor takes long over it.
  git(world.project, "config", "core.compression", "0");
  writeFiles(world.project, { "huge.bin": Buffer.alloc(257 * 2 ** 20) });
  commitAll(world.project);
  expect(await world.cli(["run", "--remote", "t"])).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/workspace is 258 MB .* above the 256 MB/),
  });
  expect([await world.deputy.list(), git(world.project, "branch", "--list", "deputy/*")]).toEqual([[], ""]);
});

test("a URL with a password and TLS works, and a wrong password or an unknown certificate is named", async () => {
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => join(scratchFolder(), name));
  const request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split(
    " ",
  );
  execFileSync("openssl", [...request, "-keyout", key, "-out", cert], { stdio: "ignore" });
  const urlOf = ({ port }, password) => `rediss://:${encodeURIComponent(password)}@127.0.0.1:${port}/2`;
  const world = await createCluster(obeying, {
    flagsFor: (port) => [
      "--port",
      "0",
      "--tls-port",
      `${port}`,
      "--tls-cert-file",
      cert,
      "--tls-key-file",
      key,
      "--tls-auth-clients",
      "no",
      "--requirepass",
      "p@ss/word#1",
    ],
    clusterFor: (server) => ({ url: urlOf(server, "p@ss/word#1"), ca: cert }),
  });
  await world.node("one", { env: { NODE_EXTRA_CA_CERTS: cert } });
  expect(await world.deputy.run({ task: "touch b.txt", remote: true })).toMatchObject({ changed: [{ path: "b.txt" }] });
  await expect(world.node("two")).rejects.toThrow(/self.signed certificate/);

  const { status, stderr } = await world.cli(["node", "--url", urlOf(world.server, "a-wrong-guess")]);
  expect([status, stderr]).toEqual([1, expect.stringContaining("WRONGPASS")]);
  expect(stderr).not.toContain("a-wrong-guess");
});

test("an unreachable server gives a clear error and leaves local runs alone", async () => {
  const world = await createCluster();
  await world.server.kill();
  const [remote, local] = await Promise.all([world.cli(["run", "--remote", "t"]), world.cli(["run", "t"])]);
  expect(remote).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`Cannot reach the cluster's server at ${world.server.url}: connect ECONNREFUSED`),
  });
  expect(local).toMatchObject({ status: 0, stdout: "ok\n" });
  expect(await world.deputy.list()).toHaveLength(1);
});

test("without a cluster, --remote says what to set, and a project's config cannot name one", async () => {
  const world = await createWorld(undefined, {
    trusted: true,
    project: { ".pi/deputy.json": { cluster: { url: "redis://127.0.0.1:1" } } },
  });
  expect(await world.cli(["run", "--remote", "t"])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("Set cluster.url in"),
  });
  expect(readFileSync(join(world.agentDir, "deputy", "service.log"), "utf8")).toBe("");
});

test("a machine on its own works with BullMQ and its driver absent", async () => {
  const world = await createWorld();
  const bare = scratchFolder();
  for (const name of ["dist", "agents", "package.json"])
    cpSync(join(ROOT, name), join(bare, name), { recursive: true });
  const deputy = (...args) => world.launch(process.execPath, [join(bare, "dist", "deputy.cjs"), ...args]);
  expect(await deputy("run", "t")).toMatchObject({ status: 0, stdout: "ok\n" });
  expect((await deputy("nodes")).stderr).toMatch(/Cannot find module '(bullmq|ioredis)'/);
});

test("a run sees the commit before its own, whatever earlier runs saw", async () => {
  const world = await createCluster([bash("git log --format=%s"), lastResult]);
  await world.node("one");
  git(world.project, "commit", "--allow-empty", "-m", "second");
  writeFiles(world.project, { "a.txt": "edited" });
  await world.readers.run({ task: "t", remote: true });
  git(world.project, "checkout", ".");
  expect((await world.readers.run({ task: "t", remote: true })).text).toBe("second\nstart\n");
});

test("a machine that submits and is a node counts each run once", async () => {
  const world = await createCluster();
  await world.cli(["node"]).says("stderr", /has joined/);
  await world.deputy.run({ task: "t", remote: true });
  expect(await world.deputy.stats()).toMatchObject([{ runs: 1, cost: 0.002 }]);
});
