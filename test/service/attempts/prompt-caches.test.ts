import { expect, test } from "vitest";
import { LONGEST_WAIT_MS } from "../../../src/service/attempts/prompt-caches.ts";
import { bash, createWorld, heldReply, refusal } from "../../support/world.ts";

const cost = { input: 10, output: 100, cacheRead: 1, cacheWrite: 12 };
const project = { "AGENTS.md": "A rule of the project.\n".repeat(300) };

/** Pi sends a cache key only to an address with OpenAI's name in it. */
function providerAt(model, path, id = "cached") {
  const provider = model.provider([{ id, cost }]);
  return { ...provider, baseUrl: provider.baseUrl + path };
}

const cachingWorld = (script, path = "") =>
  createWorld(script, { project, providers: (model) => ({ shop: providerAt(model, path) }) });

test.each([
  ["its reply", "ok"],
  ["its failure", refusal(400, "No such thing")],
])("workers with one prompt wait for the first one's cache until %s, and others do not", async (_, reply) => {
  const first = heldReply();
  const world = await cachingWorld((request) => (request.said[0] === "first" ? first(request) : "ok"));
  const start = (task, more) => world.readers.start({ task, model: "cached", ...more });
  await world.readers.run("Starts a host.");
  const startedAt = performance.now();
  await start("first");
  await first.asked;
  const [second, cancelled] = [await start("second"), await start("cancelled")];
  for (const run of [second, cancelled]) await world.event(run, "delivered");
  await world.deputy.cancel(cancelled);
  await world.deputy.wait(await start("another prompt", { agent: "planner" }));
  const tasks = () => world.requests.slice(1).map(({ said }) => said[0]);
  // On a busy machine the longest wait can be over by now.
  if (performance.now() - startedAt < LONGEST_WAIT_MS) expect(tasks()).toEqual(["first", "another prompt"]);
  first.give(reply);
  expect(await world.deputy.wait(second)).toMatchObject({ outcome: "done" });
  expect(tasks()).toContain("second");
});

test("a first worker that hangs holds up no other for long", async () => {
  const first = heldReply();
  const world = await cachingWorld((request) => (request.said[0] === "first" ? first(request) : "ok"));
  await world.readers.start({ task: "first", model: "cached" });
  await first.asked;
  expect(await world.readers.run({ task: "second", model: "cached" })).toMatchObject({ outcome: "done" });
});

test("four workers share a cache key, and one whose conversation grows long takes its own", async () => {
  const script = ({ said, turn }) => (turn === 0 ? bash(said[0] === "long" ? "seq 10000 11900" : "true") : "ok");
  const world = await cachingWorld(script, "/api.openai.com");
  for (const task of ["a", "b", "long", "d", "e"]) await world.readers.run({ task, model: "cached" });
  const keys = world.requests.map(({ body }) => body.prompt_cache_key);
  expect(keys).not.toContain(undefined);
  expect(keys.map((key) => [...new Set(keys)].indexOf(key))).toEqual([0, 0, 0, 0, 0, 1, 0, 0, 2, 2]);
});

test.each([
  ["needs no key", ""],
  ["has a key", "/api.openai.com"],
])("workers that leave a model that %s bring no shared key to their fallback", async (_, path) => {
  const world = await createWorld(({ model }) => (model === "cached" ? refusal(400, "No such thing") : "ok"), {
    project,
    config: { aliases: { both: ["shop/cached", "spare/keyed"] } },
    providers: (model) => ({ shop: providerAt(model, path), spare: providerAt(model, "/api.openai.com", "keyed") }),
  });
  for (const task of ["a", "b"]) await world.readers.run({ task, model: "both" });
  const keys = world.requests.filter(({ model }) => model === "keyed").map(({ body }) => body.prompt_cache_key);
  expect(new Set(keys).size).toBe(2);
});

test("a writer's prompt has Pi's rules and not its guide to its own docs", async () => {
  const world = await createWorld();
  await world.deputy.run("t");
  expect(world.requests[0].system).toContain("<rules>");
  expect(world.requests[0].system).not.toContain("<docs>");
});
