import { expect, test } from "vitest";
import { commandOf, isProse } from "../../src/core/checks/prose.ts";

test.each([
  "Confirm that each cited symbol exists",
  "Make sure nothing else changed",
  "Run `npm test` and confirm it passes",
  "Don't break existing callers",
  "Check src/a.ts > 10 lines",
  "Manual: open the page",
  "Spot-check citations against source",
  "verify cited symbols exist",
  "run the tests",
  "- Review diff",
  "1. Review diff",
  "None",
  "n/a",
  "make sure tests run",
  "test that it works",
  "read the diff",
  "set the flag and look",
  "tests pass",
  "npm test passes",
  "`npm test` should exit 0",
  "git diff shows only src changes",
  "grep shows no uses of oldName",
  "src/a.ts doesn't import b",
  "README mentions the flag",
  "cite line numbers.",
  "Prüfe alle Symbole",
  "确认每个符号都存在",
])("%j is prose", (entry) => {
  expect(isProse(entry)).toBe(true);
});

test.each([
  "npm test",
  "false",
  "missing-program --check",
  "ruff check .",
  "go test ./...",
  "make all",
  "cargo test returns",
  "cargo test returns --release",
  "docker compose run web python manage.py test shows",
  "npm run i18n:check no",
  "npm run green",
  "cd works && npm test",
  "npm test > pass",
  "CI=1 npm test",
  "Rscript tests/run.R",
  "R CMD check .",
  "Invoke-Pester",
  "Mytool --check",
  'pytest -k "not slow and not the db"',
  "npm test -- should",
  "go test -run passes",
  "node -e 'if (!ok) throw new Error(`it is not`)'",
  "node check.js no",
  "grep should src/a.ts",
  "git grep the",
  "./check.sh pass",
  "echo the build is fine",
  "test -f a && echo it is there",
  "npm test # the unit tests",
  "# Run the tests\nnpm test",
  "for word in the an is; do grep -q $word a; done",
  "[ $(cat answer) = no ]",
  "test $(cat answer) = no",
  "python - <<EOF\nassert a is not None\nEOF",
])("%j is a command", (entry) => {
  expect(isProse(entry)).toBe(false);
});

test.each([
  ["Run `npm test` and confirm it passes", "npm test"],
  ["Run `pytest`.", "pytest"],
  ["Confirm that `cargo test` still passes", "cargo test"],
  ["`npm test` should exit 0", "npm test"],
  ["`npm test`", "npm test"],
  ["test -n `cat a`", "test -n `cat a`"],
  ["Run `npm test` and confirm it fails", undefined],
  ["Do not run `npm publish`", undefined],
  ["`test_parse` passes", undefined],
  ["`should parse dates` passes", undefined],
])("the command of %j is %j", (entry, command) => {
  expect(commandOf(entry)).toBe(command);
});
