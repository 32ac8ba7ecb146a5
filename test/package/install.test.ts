import { execFile } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { git, ROOT, writeFiles } from "../support/files.ts";
import { bash, createWorld, lastResult, PI } from "../support/world.ts";

vi.setConfig({ testTimeout: 600_000 });

/** npm keeps the real home, for its cache and its registry settings. Deputy and Pi never see it. */
function npm(cwd, ...args) {
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(?!config_(cache|registry|userconfig))/.test(name)),
  );
  return promisify(execFile)("npm", [...args, "--prefer-offline", "--no-audit", "--no-fund"], { cwd, env });
}

/** The working tree as a repository of its own, with nothing built or installed. */
function cleanRepository(folder) {
  const files = git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0");
  for (const file of files.filter((name) => name && existsSync(join(ROOT, name))))
    cpSync(join(ROOT, file), join(folder, file));
  git(folder, "init");
  git(folder, "add", ".");
  git(folder, "commit", "-m", "snapshot");
  return folder;
}

async function installAndUse(world, source) {
  const app = join(world.root, "app");
  writeFiles(app, {
    "package.json": { type: "module" },
    "main.ts": `import { connect, type AskingRun, type EndedRun } from "pi-deputy";
      const run: EndedRun | AskingRun = await connect().run({ task: "t" });
      // @ts-expect-error: only a queued run waits for something
      run.waitingFor;
      console.log(run.state === "ended" && run.outcome, run.text.trim());`,
  });
  await npm(app, "install", "--legacy-peer-deps", source);

  expect(await world.launch(join(app, "node_modules/.bin/deputy"), ["run", "t"])).toMatchObject({
    status: 0,
    stdout: "42\n",
  });
  expect(await world.launch(process.execPath, [join(app, "main.ts")])).toMatchObject({
    status: 0,
    stdout: "done 42\n",
  });
  const types = ["--types", "node", "--typeRoots", join(ROOT, "node_modules/@types")];
  const checked = await world.launch(
    join(ROOT, "node_modules/.bin/tsc"),
    ["--noEmit", "--strict", "--module", "nodenext", ...types, "main.ts"],
    { cwd: app },
  );
  expect(checked).toMatchObject({ status: 0, stdout: "" });
}

const script = [bash("echo $((6 * 7))"), lastResult];

test("the package runs its main job when installed from npm pack", async () => {
  const world = await createWorld(script);
  const repository = cleanRepository(join(world.root, "source"));
  symlinkSync(join(ROOT, "node_modules"), join(repository, "node_modules"));
  mkdirSync(join(world.root, "packed"));
  const { stdout } = await npm(repository, "pack", "--silent", "--pack-destination", join(world.root, "packed"));
  await installAndUse(world, join(world.root, "packed", stdout.trim()));
});

test("the package runs its main job when installed from a git URL", async () => {
  const world = await createWorld(script);
  await installAndUse(world, `git+file://${cleanRepository(join(world.root, "source"))}`);
});

test("a clone builds and runs without devDependencies, as Pi installs it", async () => {
  const world = await createWorld(script);
  const repository = cleanRepository(join(world.root, "source"));
  await npm(repository, "install", "--omit=dev", "--legacy-peer-deps");
  expect(await world.launch(process.execPath, [join(repository, "dist/deputy.cjs"), "run", "t"])).toMatchObject({
    status: 0,
    stdout: "42\n",
  });
});

test("pi install from a local path and from a git URL is all that a Pi user does", async () => {
  const world = await createWorld(script);
  const served = join(world.root, "served");
  git(world.root, "clone", "--bare", cleanRepository(join(world.root, "source")), join(served, "team", "deputy.git"));
  git(join(served, "team", "deputy.git"), "update-server-info");
  const server = createServer((request, response) => {
    const path = join(served, new URL(request.url, "http://localhost").pathname);
    response.writeHead(existsSync(path) ? 200 : 404).end(existsSync(path) ? readFileSync(path) : "");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const settings = ["cache", "registry"].map(async (key) => [
    `npm_config_${key}`,
    (await npm(ROOT, "config", "get", key)).stdout.trim(),
  ]);
  const env = { ...Object.fromEntries(await Promise.all(settings)), npm_config_prefer_offline: "true", PI_OFFLINE: "" };

  for (const source of [ROOT, `http://127.0.0.1:${server.address().port}/team/deputy.git`]) {
    expect(await world.launch(PI, ["install", source], { env })).toMatchObject({ status: 0 });
    expect(await world.launch(PI, ["-p", "/run general t"])).toMatchObject({ status: 0, stdout: "42\n\n" });
    await world.deputy.stopService();
    await world.launch(PI, ["remove", source], { env });
  }
});
