import { expect, test } from "vitest";
import { Delegator } from "../../../src/client/delegate/delegator.ts";
import { PROTOCOLS, startWireServer } from "../../support/wire-protocols.ts";
import { bash, createWorld, QUICK_RETRIES, spentWindow } from "../../support/world.ts";

const HOUR_MS = 3_600_000;
const NOTICE = /waiting for lab\/main, whose allowance is spent, until \d{4}-\S+Z/;

test("runs wait for a spent window without a slot or a request, say until when, and then repeat no step", async () => {
  let isSpent = true;
  const world = await createWorld(
    ({ turn, model }) => {
      if (model === "other") return "other";
      if (turn === 0) return bash("echo step >> steps");
      return isSpent ? spentWindow() : "fine";
    },
    { config: { maxConcurrent: 1, aliases: { any: ["main", "other"] } } },
  );
  const told = Promise.withResolvers();
  const first = world.deputy.run({ task: "t", onPause: told.resolve });
  const { pause } = await told.promise;
  const later = await Promise.all([1, 2, 3].map(() => world.readers.start({ task: "t", tools: [], maxTurns: 3 })));

  expect(Math.abs(Date.parse(pause.until) - Date.now() - HOUR_MS)).toBeLessThan(HOUR_MS / 10);
  expect(later).toMatchObject(
    Array(3).fill({ state: "queued", pause, waitingFor: expect.stringContaining(pause.until) }),
  );
  expect(await world.readers.run({ task: "t", model: "any" })).toMatchObject({ outcome: "done", text: "other" });
  expect(world.requests.map(({ model }) => model)).toEqual(["main", "main", "other"]);

  await world.deputy.cancel(later);
  isSpent = false;
  await world.cli(["pools", "clear"]);
  expect(await first).toMatchObject({ outcome: "done", text: "fine" });
  expect(world.read("steps")).toBe("step\n");
});

test("run, wait and map each say at once until when they wait, and a result is not lost to the notice", async () => {
  let isSpent = true;
  const world = await createWorld(({ model }) => (isSpent && model === "main" ? spentWindow() : "fine"), {
    project: { "a.txt": "a", "b.txt": "b" },
  });
  const run = world.cli(["run", "--no-tools", "t"]);
  const map = world.cli(["map", "--no-tools", "t {}", "a.txt", "b.txt"]);
  await Promise.all([run.says("stderr", NOTICE), map.says("stderr", NOTICE)]);
  const ended = await world.readers.start({ task: "t", model: "other" });
  await world.event(ended, "ended");
  const wait = world.cli(["wait", "--all"]);
  await wait.says("stderr", NOTICE);
  expect(await world.deputy.outstanding()).toContain(ended.id);

  isSpent = false;
  await world.cli(["pools", "clear"]);
  for (const { status, stderr } of await Promise.all([run, map, wait]))
    expect([status, stderr.split(NOTICE).length - 1]).toEqual([0, 1]);
});

test("a run that waits for a paused run is paused too, and a resume that waits for it says so", async () => {
  const world = await createWorld(({ model }) => (model === "main" ? spentWindow() : "fine"));
  const ended = await world.readers.run({ task: "t", model: "other" });
  const paused = await world.readers.start("t");
  const run = world.cli(["run", "--no-tools", "--model", "other", "--after", paused.id, "t"]);
  const resume = world.cli(["resume", ended.id, "--after", paused.id]);
  await Promise.all([run.says("stderr", /which waits for lab\/main, whose allow/), resume.says("stderr", NOTICE)]);
  await world.deputy.cancel(paused);
  expect((await run).status).not.toBe(0);
  await resume;
});

test("a key that a provider's error quotes is masked", async () => {
  const key = "sk-f81d4fae7dec11d0a76500a0c91e6bf6";
  const world = await createWorld(() => ({ status: 401, body: { error: { message: `Incorrect key ${key}.` } } }), {
    env: { LAB_API_KEY: key },
  });
  const run = await world.readers.run("t");
  expect(run.error).toContain("Incorrect key");
  expect(JSON.stringify([run, await world.json(["pools"])])).not.toContain(key);
});

test("a key is masked although the error is cut off in the middle of it", async () => {
  const key = "f81d4fae7dec11d0a76500a0c91e6bf6".repeat(6);
  const message = `${"Refused. ".repeat(208)}${key}`;
  const world = await createWorld(() => ({ status: 401, body: { error: { message } } }), { env: { LAB_API_KEY: key } });
  const run = await world.readers.run("t");
  expect(run.error).toContain("Refused. [secret:LAB_API_KEY");
  expect(JSON.stringify(run)).not.toContain(key.slice(0, 16));
});

test("delegate returns at a pause, and a second call waits through it", async () => {
  const script = [spentWindow(), "fine"];
  const world = await createWorld(() => script.shift());
  const parent = { deputy: world.deputy, cancelsOnAbort: () => false, onWork: () => {} };
  const { text, jobs, isError } = await new Delegator().call({ task: "t" }, parent);
  expect({ text, isError }).toEqual({ text: expect.stringMatching(NOTICE), isError: false });

  const again = new Delegator().call({ jobId: jobs[0].id, timeoutMs: HOUR_MS }, parent);
  // Another wait that hears of the pause shows that the call has had its chance to.
  await new Promise((onPause) => world.deputy.wait(jobs, { onPause }));
  await world.cli(["pools", "clear"]);
  expect((await again).jobs).toMatchObject([{ outcome: "done" }]);
});

test("bench reports a spent window instead of waiting for it", async () => {
  const world = await createWorld(() => spentWindow());
  expect(await world.deputy.bench({ models: ["main"] })).toMatchObject([{ problem: expect.stringMatching(NOTICE) }]);
});

test("a rate is learned from its headers, shown, and dropped on a reset", async () => {
  const parts = Object.entries({ limit: "60", remaining: "0", reset: "1m" });
  const world = await createWorld(({ response }) => {
    for (const [part, value] of parts) response.setHeader(`x-ratelimit-${part}-requests`, value);
    return String(Date.now());
  });
  const [first, second] = [await world.readers.run("t"), await world.readers.run("t")];
  expect(second.text - first.text).toBeGreaterThanOrEqual(1000);
  expect((await world.cli(["pools"])).stdout).toContain("60/min (learned)");
  expect((await world.cli(["pools", "reset", "lab/main"])).stdout).not.toContain("learned");
});

test("an outage is told to the caller, and outlasts a restart of the service", async () => {
  const server = await startWireServer(PROTOCOLS["Anthropic Messages"], (_id, reply) => reply.answer());
  const world = await createWorld(undefined, {
    providers: () => ({ wire: server.provider(["good"]) }),
    config: { retry: { maxRetries: 0 } },
  });
  const run = await world.deputy.run({ task: "t", model: "good", tools: [] });
  server.stop();
  await world.deputy.resume(run, "more");
  await world.event(run, "retry");
  await world.killService();

  const reasons = [];
  const onPause = (_run, reason) => reasons.push(reason) && server.restart();
  expect(await world.deputy.wait(run, { onPause })).toMatchObject({ outcome: "done" });
  expect(reasons).toEqual(["waiting for wire/good, which cannot be reached"]);
});

const oauthProvider = (provider) => `export default (pi) => {
  const { apiKey, models: [{ id }], ...provider } = ${JSON.stringify(provider)};
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  pi.registerProvider("plan", {
    ...provider,
    models: [{ id, name: id, reasoning: false, input: ["text"], cost, contextWindow: 100000, maxTokens: 1000 }],
    oauth: {
      name: "Plan",
      login: async () => ({}),
      getApiKey: ({ access }) => access,
      async refreshToken(credentials) {
        const body = JSON.stringify({ model: "token", messages: [] });
        const response = await fetch(provider.baseUrl, { method: "POST", body });
        if (!response.ok) throw new Error("Token refresh failed (" + response.status + "): " + (await response.text()));
        return { ...credentials, access: "fresh", expires: Date.now() + 3600000 };
      },
    },
  });
};`;

test.each([
  ["dropped", ({ response }) => void response.destroy(), { outcome: "done", text: "Bearer fresh" }],
  ["answered with a 503", () => ({ status: 503, body: {} }), { outcome: "done", text: "Bearer fresh" }],
  ["denied", () => ({ status: 400, body: { error: "invalid_grant" } }), { error: expect.stringMatching(/^auth: /) }],
])("an OAuth refresh that is %s", async (_, fault, wanted) => {
  let refreshes = 0;
  const world = await createWorld(
    (request) => (request.model === "token" && ++refreshes <= 2 ? fault(request) : `${request.headers.authorization}`),
    {
      config: QUICK_RETRIES,
      home: (model) => ({
        ".pi/agent/extensions/plan.ts": oauthProvider(model.provider(["big"])),
        ".pi/agent/auth.json": { plan: { type: "oauth", access: "stale", refresh: "dummy", expires: 1 } },
      }),
    },
  );
  expect(await world.deputy.run({ task: "t", model: "plan/big", tools: [] })).toMatchObject(wanted);
});
