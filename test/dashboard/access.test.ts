import { chmodSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { routesOf } from "../../src/dashboard/routes.ts";
import { startUi } from "../support/browser.ts";
import { writeFiles } from "../support/files.ts";
import { createWorld, heldReply } from "../support/world.ts";

const send = (url, options = {}) =>
  new Promise((resolve) =>
    request(url, options, async (reply) =>
      resolve({ status: reply.statusCode, headers: reply.headers, body: await text(reply) }),
    ).end(),
  );

test("every route is refused without the token, and from another origin or host name", async () => {
  const world = await createWorld(heldReply());
  const run = await world.deputy.start("a private task");
  const { origin, port, search } = new URL((await startUi(world)).url);
  expect(origin).toBe(`http://127.0.0.1:${port}`);

  for (const route of Object.keys(routesOf())) {
    const [method, path] = route.replace(":run", run.id).split(" ");
    const tries = [
      ["", {}, 401],
      ["?token=", {}, 401],
      ["?ticket=", { authorization: "Bearer wrong" }, 401],
      [search, { origin: "http://example.invalid" }, 403],
      [search, { origin: "null" }, 403],
      [search, { host: `example.invalid:${port}` }, 403],
      [search, { "sec-fetch-site": "same-site" }, 403],
    ];
    for (const [query, headers, status] of tries)
      expect(await send(`${origin}/api/${path}${query}`, { method, headers }), route).toMatchObject({ status });
  }
  expect(await send(`${origin}/api/runs/${run.id}/cancel${search}`)).toMatchObject({ status: 400 });
  expect((await world.deputy.get(run)).state).not.toBe("ended");
  expect(JSON.parse((await send(`${origin}/api/runs${search}`)).body).runs).toMatchObject([{ task: "a private task" }]);
  expect(await world.cli(["ui", "--no-open", "--port", port])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("Cannot listen on port"),
  });
});

test("the browser's command line gets an address that works once, and never the token", async () => {
  const world = await createWorld();
  const asked = world.heldCommand();
  const bin = join(world.root, "bin");
  for (const name of ["open", "xdg-open"]) {
    writeFiles(bin, { [name]: `#!/bin/sh\nprintf %s "$1" > ${asked.pipe}\n` });
    chmodSync(join(bin, name), 0o755);
  }
  const { url } = await startUi(world, [], { env: { PATH: `${bin}:${world.env.PATH}` } });
  const opened = await asked.begun();

  expect(opened).not.toContain(new URL(url).searchParams.get("token"));
  expect(new URL((await send(opened)).headers.location, url).href).toBe(url);
  expect(await send(opened)).toMatchObject({ status: 401 });
});
