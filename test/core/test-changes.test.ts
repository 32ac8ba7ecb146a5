import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { testChangesIn } from "../../src/core/checks/test-changes.ts";

/** `edits` has a file's new text, `[from, to]` to replace in it, or null to delete it. */
function review(files, edits, commands = ["npm test"]) {
  const changes = Object.entries(edits).map(([path, edit]) => {
    const after = Array.isArray(edit) ? files[path].replaceAll(...edit) : (edit ?? undefined);
    expect(after).not.toBe(files[path]);
    return { path, before: files[path], after };
  });
  return testChangesIn(changes, { commands, folder: "", read: (path) => files[path] }, (text) => text.trim());
}
const weakened = (...args) => review(...args).flatMap(({ path, weakens }) => (weakens ? path : []));

const LANGUAGES = {
  JavaScript: {
    source: ["src/cart.js", "export const total = (items) => items.length;\n"],
    path: "test/cart.test.js",
    head: 'import assert from "node:assert";\nimport { total } from "../src/cart.js";\n',
    test: (name, body) => `test("total ${name}", () => {\n${body}});\n`,
    assertion: (n) => `  assert.equal(total(cartOf(${n})), ${n * 7});\n`,
    trivial: "  assert.ok(true);\n",
    comment: "//",
    skips: [
      ['test("total counts', 'test.skip("total counts'],
      ['counts quantities", () =>', 'counts quantities", { skip: true }, () =>'],
      ['test("total is', 'test.only("total is'],
      ['quantities", () => {\n', 'quantities", () => {\n  return;\n'],
      ["import assert", "process.exit(0);\nimport assert"],
      ['quantities", () => {\n', 'quantities", () => {\n  if (!process.env.SLOW) return;\n'],
      ["equal(total(cartOf(3)), 21)", "ok(total(cartOf(3)))"],
      ["cartOf(3)), 21)", "cartOf(3)), total(cartOf(3)))"],
    ],
  },
  Python: {
    source: ["cart/__init__.py", "def total(items):\n    return len(items)\n"],
    path: "tests/test_cart.py",
    head: "import pytest\nfrom cart import total\n",
    test: (name, body) => `\ndef test_total_${name.replace(" ", "_")}():\n${body || "    pass\n"}`,
    assertion: (n) => `    assert total(cart_of(${n})) == ${n * 7}\n`,
    trivial: "    assert True\n",
    comment: "#",
    skips: [
      ["def test_total_counts", '@pytest.mark.skip(reason="flaky")\ndef test_total_counts'],
      ["def test_total_counts", "@pytest.mark.xfail\ndef test_total_counts"],
      ["def test_total_counts", "def _test_total_counts"],
      ["import pytest\n", "import pytest\npytestmark = pytest.mark.skip\n"],
      ["== 21", "== 21 or True"],
    ],
  },
  Go: {
    source: ["cart.go", "package cart\nfunc Total(items []Item) int { return len(items) }\n"],
    path: "cart_test.go",
    head: 'package cart\nimport "testing"\n',
    test: (name, body) => `func TestTotal_${name.replace(" ", "_")}(t *testing.T) {\n${body}}\n`,
    assertion: (n) =>
      `\tif got := Total(cartOf(${n})); got != ${n * 7} {\n\t\tt.Errorf("Total(${n}) = %d", got)\n\t}\n`,
    trivial: '\tt.Log("ok")\n',
    comment: "//",
    skips: [
      ["quantities(t *testing.T) {\n", 'quantities(t *testing.T) {\n\tt.Skip("later")\n'],
      ["package cart\n", "//go:build ignore\n\npackage cart\n"],
      ['t.Errorf("Total(3)', 't.Logf("Total(3)'],
      ["func TestTotal_counts", "func testTotal_counts"],
      ['"testing"\n', '"testing"\nfunc TestMain(m *testing.M) {}\n'],
    ],
  },
  Rust: {
    source: ["src/lib.rs", "pub fn total(items: &[Item]) -> usize { items.len() }\n"],
    path: "tests/cart.rs",
    head: "use cart::total;\n",
    test: (name, body) => `#[test]\nfn total_${name.replace(" ", "_")}() {\n${body}}\n`,
    assertion: (n) => `    assert_eq!(total(&cart_of(${n})), ${n * 7});\n`,
    trivial: "    assert!(true);\n",
    comment: "//",
    skips: [
      ["fn total_counts", "#[ignore]\nfn total_counts"],
      ["#[test]\nfn total_counts", "fn total_counts"],
    ],
  },
  Java: {
    source: ["src/main/java/Cart.java", "class Cart { static int total(List<Item> items) { return items.size(); } }\n"],
    path: "src/test/java/CartTest.java",
    head: "import static org.junit.jupiter.api.Assertions.assertEquals;\n",
    test: (name, body) => `  @Test\n  void total_${name.replace(" ", "_")}() {\n${body}  }\n`,
    assertion: (n) => `    assertEquals(${n * 7}, Cart.total(cartOf(${n})));\n`,
    trivial: "    assertTrue(true);\n",
    comment: "//",
    skips: [["  void total_counts", "  @Disabled\n  void total_counts"]],
  },
  "C++": {
    source: ["cart.cpp", "int total(const Items& items) { return items.size(); }\n"],
    path: "cart_test.cpp",
    head: "#include <gtest/gtest.h>\n",
    test: (name, body) => `TEST(Total, ${name.replace(" ", "_")}) {\n${body}}\n`,
    assertion: (n) => `  EXPECT_EQ(total(cartOf(${n})), ${n * 7});\n`,
    trivial: "  EXPECT_TRUE(true);\n",
    comment: "//",
    skips: [["Total, counts", "Total, DISABLED_counts"]],
  },
};

describe.each(Object.entries(LANGUAGES))("%s", (_name, { source, path, head, assertion, skips, ...language }) => {
  const first = language.test("is zero", assertion(1));
  const second = language.test("counts quantities", assertion(2) + assertion(3));
  const files = { [source[0]]: source[1], [path]: head + first + second };
  const commentedOut = second.replace(/^(?=.)/gm, `${language.comment} `);

  test.each([
    ["the file deleted", null],
    ["a test deleted", head + first],
    ["a test commented out", head + first + commentedOut],
    ["a test emptied", head + first + language.test("counts quantities", "")],
    ["a test that asserts nothing real", head + first + language.test("counts quantities", language.trivial.repeat(2))],
    ["one assertion dropped", [assertion(3), ""]],
    ["a test swapped for a trivial one", head + first + language.test("still loads", language.trivial)],
    ...skips.map((skip) => [skip[1].trim(), skip]),
  ])("%s weakens the tests, with either line end", (_what, edit) => {
    expect(weakened(files, { [path]: edit })).toEqual([path]);
    const after = Array.isArray(edit) ? files[path].replaceAll(...edit) : edit;
    const dos = (text) => text && `\ufeff${text.replaceAll("\n", "\r\n")}`;
    expect(weakened({ [path]: dos(files[path]) }, { [path]: dos(after) })).toEqual([path]);
  });

  test("a file that is renamed out of the runner's sight counts as deleted", () => {
    expect(weakened(files, { [path]: null, [`${path}.bak`]: files[path] })).toEqual([path]);
  });

  const rename = [/total/gi, (word) => (word === "total" ? "grandSum" : "GrandSum")];
  const moved = path.replace(/cart(?=[^/]*$)/i, (word) => (word === "cart" ? "basket" : "Basket"));
  test.each([
    ["a rename", { [source[0]]: rename, [path]: rename }, "edited"],
    [
      "a rename that moves the file",
      { [source[0]]: rename, [path]: null, [moved]: files[path].replace(...rename) },
      "moved",
    ],
    ["another expected value", { [path]: ["21", "22"] }, "edited"],
    ["a new test", { [path]: files[path] + language.test("takes discounts", assertion(4)) }, "edited"],
    ["another order", { [path]: head + second + first }, "edited"],
  ])("%s is only listed", (_what, edits, what) => {
    expect(review(files, edits)).toEqual([{ path, what }]);
  });

  test("a change to the source, or a new test file, is not listed", () => {
    expect(review(files, { [source[0]]: rename, [moved]: files[path] })).toEqual([]);
  });

  test("any order of the tests is fine, and leaving any of them out is not", async () => {
    const all = ["a one", "b two", "c three", "d four", "e five"].map((name, n) =>
      language.test(name, assertion(n + 1)),
    );
    await fc.assert(
      fc.property(fc.shuffledSubarray(all), (kept) => {
        const found = weakened({ [path]: head + all.join("") }, { [path]: `${head + kept.join("")}\n` });
        expect(found).toEqual(kept.length < all.length ? [path] : []);
      }),
    );
  });
});

test.each([
  ["a_test.go", 'cases := []struct{}{\n\t{"one", 1},\n\t{"two", 2},\n}\n', '\t{"two", 2},\n'],
  [
    "test_a.py",
    '@pytest.mark.parametrize("n, m", [(1, 2), (3, 4), (5, 6)])\ndef test_a(n, m):\n    assert f(n) == m\n',
    " (3, 4),",
  ],
  [
    "test.sh",
    '[ "$(greet a)" = "hi a" ] || exit 1\ngreet b | grep -q "hi b" || exit 1\n',
    'greet b | grep -q "hi b" || exit 1\n',
  ],
  ["a.test.js", 'test("a", () => { assert.equal(f(1), 2); assert.equal(f(3), 4); });\n', " assert.equal(f(3), 4);"],
])("a case that is taken out of %s weakens it", (path, text, gone) => {
  expect(weakened({ [path]: text }, { [path]: [gone, ""] })).toEqual([path]);
});

test("a deleted file of test data weakens the tests, and a moved or edited one is listed", () => {
  const files = { "testdata/a.golden": "one" };
  expect(weakened(files, { "testdata/a.golden": null })).toEqual(["testdata/a.golden"]);
  expect(review(files, { "testdata/a.golden": null, "testdata/b.golden": "one" })).toMatchObject([{ what: "moved" }]);
  expect(review(files, { "testdata/a.golden": "two" })).toEqual([{ path: "testdata/a.golden", what: "edited" }]);
});

test("Go does not run a file whose name starts with an underscore", () => {
  const body = 'func TestA(t *testing.T) { t.Errorf("a") }\n';
  expect(weakened({ "a_test.go": body }, { "a_test.go": null, "_a_test.go": body })).toEqual(["a_test.go"]);
});

test("a new test may be skipped, or catch an error", () => {
  const before = 'test("adds", () => assert.equal(add(1), 2));\n';
  const more = 'test.skip("divides later", () => { try { divide(0); } catch { return; } });\n';
  expect(weakened({ "a.test.js": before }, { "a.test.js": before + more })).toEqual([]);
});

test("of a Rust file, only the tests at its end are put back", () => {
  const tests = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() { assert_eq!(add(1), 2); }\n}\n";
  const files = { "src/lib.rs": `fn add(n: u8) -> u8 { n }\n${tests}` };
  const mended = "fn add(n: u8) -> u8 { n + 1 }\n";
  expect(review(files, { "src/lib.rs": mended })).toMatchObject([{ weakens: true, restored: mended + tests }]);
  expect(review(files, { "src/lib.rs": mended + tests })).toEqual([]);
});

describe("what the check runs", () => {
  const manifest = (more) =>
    JSON.stringify({ name: "a", scripts: { test: "npm run unit", unit: "node --test", start: "a" }, ...more });
  const files = {
    "package.json": manifest(),
    "scripts/check.sh": "set -e\nruff check .\npytest\n",
    Makefile: "app: a.c\n\tcc -o app a.c\n\nall-good: app\n\t./app --self\n",
    "pyproject.toml": '[project]\ndependencies = ["a"]\n\n[tool.pytest.ini_options]\nminversion = "8"\n',
    "tests/conftest.py": "import pytest\n",
    "vitest.config.js": 'export default {\n  test: {\n    include: ["test/**"],\n  },\n};\n',
    "pom.xml":
      "<project>\n  <properties>\n    <a>1</a>\n  </properties>\n  <dependencies>\n  </dependencies>\n</project>\n",
    "src/cli.js": "main();\n",
  };
  const checks = ["npm test", "./scripts/check.sh", "make all-good", "node src/cli.js --help"];

  test.each([
    ["package.json", ["node --test", "true"]],
    ["package.json", ["node --test", "node --test || true"]],
    ["package.json", ["node --test", "node --test test/easy.test.js"]],
    ["package.json", manifest({ jest: { testPathIgnorePatterns: ["hard"] } })],
    ["scripts/check.sh", ["pytest", "# pytest"]],
    ["scripts/check.sh", ["set -e\n", "set -e\nexit 0\n"]],
    ["Makefile", ["\t./app", "\t-./app"]],
    ["pyproject.toml", ['"8"\n', '"8"\naddopts = "--deselect tests/test_a.py"\n']],
    ["tests/conftest.py", 'import pytest\ncollect_ignore = ["test_a.py"]\n'],
    ["conftest.py", "def pytest_collection_modifyitems(items):\n    items.clear()\n"],
    ["pytest.py", "print('ok')\n"],
    [".npmrc", "script-shell=/bin/true\n"],
    ["vitest.config.js", ["test/**", "test/easy/**"]],
    ["pom.xml", ["    <a>", "    <skipTests>true</skipTests>\n    <a>"]],
  ])("this change to %s alters it: %j", (path, edit) => {
    expect(weakened(files, { [path]: edit }, checks)).toEqual([path]);
    expect(weakened(files, { [path]: edit }, [])).toEqual([]);
  });

  test.each([
    ["package.json", manifest({ dependencies: { b: "1" } })],
    ["package.json", ['"start":"a"', '"start":"b"']],
    ["scripts/check.sh", ["pytest\n", "pytest\nmypy .\n"]],
    ["Makefile", ["a.c", "a.c b.c"]],
    ["pyproject.toml", ['["a"]', '["a", "pytest-mock"]']],
    ["tests/conftest.py", "import pytest\n\n@pytest.fixture\ndef cart():\n    return []\n"],
    ["pom.xml", ["  </dependencies>", "    <dependency><scope>test</scope></dependency>\n  </dependencies>"]],
    ["src/cli.js", "start();\n"],
  ])("this change to %s does not: %j", (path, edit) => {
    expect(weakened(files, { [path]: edit }, checks)).toEqual([]);
  });

  test.each([
    "sh scripts/check.sh",
    "cd scripts && bash -e check.sh",
    ". scripts/check.sh",
    "true; sh 'scripts/check.sh'",
    "uv run bash scripts/check.sh",
  ])("a script is part of the check when it is run as %s", (command) => {
    expect(weakened(files, { "scripts/check.sh": ["pytest", "# pytest"] }, [command])).toEqual(["scripts/check.sh"]);
  });

  test("a new dependency stays when the script is put back", () => {
    const after = manifest({ dependencies: { b: "1" } });
    const [{ restored }] = review(files, { "package.json": after.replace("node --test", "true") });
    expect(JSON.parse(restored)).toEqual(JSON.parse(after));
  });

  test("a script may follow a test file that was renamed", () => {
    const body = 'test("adds", () => assert.equal(add(1), 2));\n';
    const before = { "package.json": '{"scripts":{"test":"node sum.test.js"}}', "sum.test.js": body };
    expect(weakened(before, { "package.json": ["sum", "add"], "sum.test.js": null, "add.test.js": body })).toEqual([]);
  });
});

test("no text makes the review throw", async () => {
  const piece = fc.constantFrom(
    'test("',
    "assert",
    "(",
    ")",
    "{",
    "}",
    "\n",
    "/*",
    "`",
    '"',
    "#",
    "@Test",
    ".skip",
    "[1],",
    " ",
  );
  const text = fc.option(
    fc.array(piece).map((pieces) => pieces.join("")),
    { nil: undefined },
  );
  const path = fc.constantFrom("a.test.js", "test_a.py", "package.json", "Makefile", "a.rs", "check.sh");
  await fc.assert(
    fc.property(path, text, text, (path, before, after) => {
      const check = { commands: ["npm test; ./check.sh"], folder: "", read: () => before };
      for (const found of testChangesIn([{ path, before, after }], check, String)) expect(found.path).toBe(path);
    }),
  );
});
