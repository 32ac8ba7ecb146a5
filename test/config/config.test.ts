import * as fc from "fast-check";
import { expect, test } from "vitest";
import { deepMerge, parseConfig } from "../../src/config/config.ts";
import { configJsonSchema } from "../../src/config/schema.ts";

test.each([
  ['{\n"agents": {\n"fixer": {\n"modle": "x"}}}', 'c.json:4: agents.fixer.modle: unknown key. Did you mean "model"?'],
  ['{\r\n\r\n"maxConcurrent": "8"}', "c.json:3: maxConcurrent: expected number, received string"],
  ['{"maxConcurrent": 0}', /c.json:1: maxConcurrent: .*>=1/],
  ['{"agents": {"a": {\n"thinking": "lots"}}}', /c.json:2: agents.a.thinking: expected one of "off"/],
  ['{"aliases": {\n"cheap": 4}}', "c.json:2: aliases.cheap: expected a model, or a list of models"],
  ['{"maxQueued": 1,\n"maxQueued": 2}', "c.json:2: maxQueued: the key is there twice"],
  ['{"maxQueued": 1\n"maxConcurrent": 2}', "c.json:2: not valid JSON: comma expected."],
  ["[]", "c.json:1: the file: expected object, received array"],
])("%j is reported with its line and key", (text, message) => {
  expect(() => parseConfig(text, "c.json")).toThrow(message);
});

test("comments, trailing commas and an empty file are fine", () => {
  expect(parseConfig('// top\n{ /* in */ "maxQueued": 3, }\n\n', "c.json")).toEqual({ maxQueued: 3 });
  expect(parseConfig(" // nothing yet\n", "c.json")).toEqual({});
});

test("picopi's spellings become Deputy's, which win", () => {
  const agents = { a: { timeout: 2 }, b: { timeout: 2, maxSilenceMs: 7 } };
  expect(parseConfig(JSON.stringify({ hardTimeoutMs: 5, agents }), "c.json")).toEqual({
    budget: { maxTimeMs: 5 },
    agents: { a: { maxSilenceMs: 2000 }, b: { maxSilenceMs: 7 } },
  });
});

test("any JSON is either accepted, or refused with a line", async () => {
  const key = fc.constantFrom("agents", "aliases", "pools", "model", "maxQueued", "__proto__", "constructor", "x");
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 3 }, fc.jsonValue({ maxDepth: 1 }), fc.dictionary(key, tie("value"))),
  }));
  await fc.assert(
    fc.property(value, (config) => {
      try {
        expect(parseConfig(JSON.stringify(config, null, 1), "c.json")).toBeTypeOf("object");
      } catch (error) {
        expect(error.message).toMatch(/^c\.json:\d+: /);
      }
    }),
  );
});

test("a layer is laid over another key by key, and a list replaces a list", () => {
  const base = { agents: { a: { model: "m", tools: ["read"] } }, maxQueued: 1 };
  expect(deepMerge(base, { agents: { a: { tools: ["ls"] }, b: {} } })).toEqual({
    agents: { a: { model: "m", tools: ["ls"] }, b: {} },
    maxQueued: 1,
  });
});

test("the JSON Schema for editors refuses unknown keys and allows comments", () => {
  expect(configJsonSchema()).toMatchObject({
    additionalProperties: false,
    patternProperties: { "^_comment": {} },
    properties: { maxConcurrent: { type: "integer" } },
  });
});
