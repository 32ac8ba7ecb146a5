import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { scratchFolder } from "../support/files.ts";
import { createRunnerWorld } from "./runner-world.ts";

/** Claude Code's address for new tokens is fixed, so a proxy on loopback answers for it. Returns the variables for that. */
async function serveTokens(reply) {
  const folder = scratchFolder("/var/tmp");
  const [key, cert] = ["server", "authority"].map((name) => join(folder, name));
  const request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=DNS:platform.claude.com";
  execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", cert], { stdio: "ignore" });
  const secure = createSecureServer({ key: readFileSync(key), cert: readFileSync(cert) }, async (asked, response) => {
    const json = asked.url.endsWith("/token") && reply(await text(asked));
    response.writeHead(json ? 200 : 400, { "content-type": "application/json" }).end(JSON.stringify(json || {}));
  });
  const proxy = createServer().on("connect", (_, socket) => {
    socket.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
    secure.emit("connection", socket);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  return { HTTPS_PROXY: `http://127.0.0.1:${proxy.address().port}`, NO_PROXY: "127.0.0.1", NODE_EXTRA_CA_CERTS: cert };
}

test("Claude Code refreshes its login once for several runs, and the user's file gets the new token", async () => {
  const scopes = ["user:inference", "user:profile"];
  const claudeAiOauth = {
    accessToken: "access-first",
    refreshToken: "refresh-first",
    expiresAt: Date.now() - 1,
    scopes,
  };
  const fresh = { access_token: "access-second", refresh_token: "refresh-second", expires_in: 28_800 };
  const refreshes = [];
  const proxy = await serveTokens((body) => refreshes.push(body) === 1 && { ...fresh, scope: scopes.join(" ") });
  const world = await createRunnerWorld(["ok"], {
    home: () => ({ ".claude/.credentials.json": { claudeAiOauth } }),
    env: () => ({ ANTHROPIC_API_KEY: "", ...proxy }),
  });
  const runs = await Promise.all([1, 2, 3].map((n) => world.readers.run({ task: `Say ${n}`, runner: "claude" })));
  expect(runs.map(({ outcome, error }) => error ?? outcome)).toEqual(["done", "done", "done"]);
  expect(refreshes).toHaveLength(1);
  expect(world.asked.map(({ headers }) => headers.authorization)).toEqual(Array(3).fill("Bearer access-second"));
  expect(JSON.parse(readFileSync(join(world.home, ".claude/.credentials.json"), "utf8"))).toMatchObject({
    claudeAiOauth: { accessToken: "access-second", refreshToken: "refresh-second" },
  });
});
