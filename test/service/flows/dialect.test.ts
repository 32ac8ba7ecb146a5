import * as fc from "fast-check";
import { expect, test } from "vitest";
import { bodyOf, parseScript } from "../../../src/service/flows/scripts.ts";
import { readStep } from "../../../src/service/flows/step-options.ts";
import { createWorld } from "../../support/world.ts";

const QUOTE = 'export const meta = { name: "quoted" }';

const joined = (...pieces) => fc.array(fc.constantFrom(...pieces), { maxLength: 4 }).map((some) => some.join(""));
const gap = fc.constantFrom(" ", "\t", "\n", " \n  ");

/** The text before and after the `export` of a script that also quotes the declaration in comments and strings. */
const scripts = fc
  .record({
    start: fc.constantFrom("", "\ufeff", "#!/usr/bin/env node\n", "\ufeff#!/usr/bin/env node\n"),
    head: joined(" ", "\t", "\u00a0", "\n", `// ${QUOTE}\n`, `/*\n${QUOTE}\n*/`, `/** */ // */ ${QUOTE}\n`, "// /*\n"),
    gaps: fc.tuple(gap, gap, gap),
    tail: joined("\n", `log(\`\n${QUOTE}\`);\n`, `/* */ // ${QUOTE}\n`, 'log("$& $1");\n'),
    newline: fc.constantFrom("\n", "\r\n"),
  })
  .map(({ start, head, gaps: [a, b, c], tail, newline }) =>
    [start + head, `${a}const${b}meta${c}= { name: "real" };\n${tail}`].map((text) => text.replaceAll("\n", newline)),
  );

test("a script's body lacks only the export of its meta, and has each line where it was", async () => {
  const AsyncFunction = (async () => {}).constructor;
  await fc.assert(
    fc.asyncProperty(scripts, async ([before, after]) => {
      const body = bodyOf(`${before}export${after}`);
      expect(body.endsWith(after)).toBe(true);
      expect(body.split("\n")).toHaveLength((before + after).split("\n").length);
      expect(await new AsyncFunction("log", `${body}return meta.name`)(() => {})).toBe("real");
    }),
  );
});

test("the real meta is read, and a syntax error names its line, whatever surrounds the declaration", async () => {
  await fc.assert(
    fc.asyncProperty(scripts, async ([before, after]) => {
      const source = `${before}export${after}`;
      expect(await parseScript(source)).toMatchObject({ name: "real" });
      await expect(parseScript(`${source}const broken = ;`)).rejects.toThrow(`line ${source.split("\n").length}: `);
    }),
    { numRuns: 20 },
  );
});

test("an import or a second export is refused with the rule that it breaks", async () => {
  const meta = "export const meta = {};\n";
  const rule = /line 2: .*cannot import, and exports only its meta/;
  await expect(parseScript(`// Shared parts\nimport { a } from "./a.js";\n${meta}`)).rejects.toThrow(rule);
  await expect(parseScript(`${meta}export default async function () {}`)).rejects.toThrow(rule);
  await expect(parseScript("export const meta = { name: };")).rejects.not.toThrow(/cannot import/);
});

test("an option that is false is left out, unless it is a switch", () => {
  const stepOf = (options) => readStep("task", options, {}).step;
  expect(stepOf({ isolation: false, agentType: false, model: false, schema: false })).toEqual(stepOf({}));
  expect(stepOf({ worktree: false, remote: false })).toMatchObject({ worktree: false, remote: false });
});

test("a null skips the later stages of its item, and other empty values do not", async () => {
  const world = await createWorld();
  const script = "return await pipeline([null, 0, 1, Promise.resolve(2)], (n) => (n === 1 ? null : n), (n) => n + 10)";
  expect((await world.deputy.flow({ script })).report).toEqual([null, 10, null, 12]);
});
