import { once } from "node:events";
import { connect } from "node:net";
import { expect, test } from "vitest";
import { launchService } from "../../../src/system/launch.ts";
import { openStatePaths } from "../../../src/system/locations.ts";
import { currentRelease } from "../../../src/system/release.ts";
import { createWorld } from "../../support/world.ts";

test("a connection that the service drops is closed, also its very first", async () => {
  const world = await createWorld();
  const paths = openStatePaths(world.agentDir);
  await launchService(currentRelease(), paths);
  const socket = connect(paths.serviceSocket).resume();
  socket.write("not HTTP\r\n\r\n");
  expect(await once(socket, "close")).toEqual([false]);
});
