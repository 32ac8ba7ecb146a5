import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { CommandServer } from "../../src/guard/sandbox/command-server.ts";
import { scratchFolder } from "../support/files.ts";

/** On macOS the system's bash is 3.2. Elsewhere, DEPUTY_TEST_BASH can name a build of it. */
const SHELLS = ["/bin/bash", process.env.DEPUTY_TEST_BASH ?? []].flat();

describe.each(SHELLS)("in %s", (bash) => {
  async function start() {
    const scratch = scratchFolder();
    mkdirSync(join(scratch, "pipes"));
    const env = { PATH: "/usr/bin:/bin" };
    const server = new CommandServer({ launcher: [], scratch, cwd: scratch, env, bash, shell: bash, prelude: "" });
    onTestFinished(() => server.close(false));
    await server.ready;
    const run = async (command, { signal, onData } = {}) => {
      const chunks = [];
      const collect = (data) => chunks.push(data) && onData?.();
      const status = await server.run(command, { onData: collect, signal, variables: {} }, true);
      return [status, Buffer.concat(chunks).toString("latin1")];
    };
    return { server, scratch, run };
  }

  test("commands that run together each give all their output, also from one large write into a small pipe", async () => {
    const { run } = await start();
    // 1031 is F_SETPIPE_SZ, which makes Linux's pipe as small as that of macOS.
    const print = (code) => `perl -e 'fcntl STDOUT, 1031, 8192; syswrite STDOUT, chr(${code}) x 1e6; exit ${code}'`;
    const codes = [0, 1, 10, 65, 255];
    const results = await Promise.all(codes.map((code) => run(print(code))));
    expect(results.map(([status, text]) => [status, text === String.fromCharCode(status).repeat(1e6)])).toEqual(
      codes.map((code) => [code, true]),
    );
  });

  test("a here-document works, and /dev/stderr can be opened", async () => {
    const { run } = await start();
    expect(await run("cat <<EOF\none\nEOF\necho two > /dev/stderr")).toEqual([0, "one\ntwo\n"]);
  });

  test("output comes while a command runs, and an abort ends it", async () => {
    const { run } = await start();
    const stop = new AbortController();
    const result = await run("echo begun; sleep 300", { signal: stop.signal, onData: () => stop.abort() });
    expect(result).toEqual([137, "begun\n"]);
  });

  test("a background job can go on printing, into no later command's output", async () => {
    const { run, scratch } = await start();
    execFileSync("mkfifo", ["go", "done"], { cwd: scratch });
    expect(await run("(cat go; head -c 1000000 /dev/zero && echo alive > done) &")).toEqual([0, ""]);
    expect(await run("echo > go; cat done")).toEqual([0, "alive\n"]);
    expect((await run("yes & exit 3"))[0]).toBe(3);
  });

  test("a command whose status is lost counts as killed, and the next one runs", async () => {
    const { run } = await start();
    expect(await run("echo last; kill -9 $PPID")).toEqual([137, "last\n"]);
    expect(await run("echo next")).toEqual([0, "next\n"]);
  });
});
