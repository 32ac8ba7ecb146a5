import { basename, join } from "node:path";
import { diffLines } from "diff";
import { parseJsonLine } from "../json-lines.ts";
import { type Excerpt, type TextChange, type Weakening, withoutComments, wordsOf } from "./source-text.ts";

/** Files that only configure a test runner, a linter or a type checker, or that Python would load in place of one. */
const RUNNER_CONFIG =
  /^((vitest|vite|jest|playwright|cypress|karma|ava|eslint)\.(config|conf|workspace|setup)\..+|\.(mocharc|nycrc|c8rc|eslintrc|eslintignore|rspec|npmrc|coveragerc|flake8|golangci).*|tsconfig.*\.json|biome\.jsonc?|\.?(pytest|tox|mypy|ruff|nextest)\.(ini|toml)|(conftest|noxfile|sitecustomize)\.py|phpunit\.xml.*|junit-platform\.properties|maven\.config)$/;
const RUNNER_MODULE = /^(pytest|unittest)\.py$/;
/** Files that configure the build too. Only their lines about checks count. */
const MANIFEST =
  /^((GNU)?[mM]akefile|.+\.mk|[jJ]ustfile|Taskfile\.ya?ml|Rakefile|pyproject\.toml|setup\.cfg|(Cargo|config)\.toml|pom\.xml|build\.gradle(\.kts)?|CMakeLists\.txt|meson\.build|deno\.jsonc?|composer\.json|turbo\.json)$/;
const ABOUT_CHECKS = /test|check|lint|spec\b|skip|coverage|mypy|ruff|runner|^SHELL|^\.IGNORE|^MAKEFLAGS/im;
const PACKAGE_KEYS = ["jest", "mocha", "ava", "c8", "nyc", "eslintConfig", "workspaces"];
/** What new lines must hold to count. Most additions, such as a fixture or a dependency, take nothing from a check. */
const SILENCING =
  /skip|ignore|exclu|deselect|disable|xfail|only\b|filter|addopts|testpaths|python_(files|classes|functions)|\bincludes?\W{0,3}[:=>]|test(Match|Regex|NamePattern)|\bspec\W{0,3}[:=]|grep|-k |passWithNoTests|WILL_FAIL|modifyitems|makereport|sessionfinish|pyfunc_call|runtest|script-shell|\bSHELL\b|\brunner\b|\|\| *(true|:)|^\s*(true|return|exec)\s*$|exit[( ]*(0|\)|$)|set \+e|if false|\b(test|tests|harness|enabled|strict\w*)\W{0,3}[:=] *false|noCheck/im;
const SCRIPT =
  /(?:\b(?:sh|bash|zsh|node|tsx|bun|python3?|ruby|perl|source|exec|run)[ \t]|(?<!\S)\.|^|[;&|(])[ \t@]*(?:-\S+ +)*["']?(?=([\w./-]+))/gm;
const MAX_DEPTH = 4;

/** Whether a file that a check runs is, by its name, a part of the check and not of the program under test. */
export const isCheckScript = (path: string): boolean =>
  /(^|[/._-])(tests?|checks?|verify|validate|ci|lint|spec|smoke|e2e|runtests|gradlew|mvnw)([/._-]|$)/i.test(path);

/** The same for a file that a score command runs. */
export const isScoreScript = (path: string): boolean =>
  isCheckScript(path) ||
  /(^|[/._-])(scor(e|er|ing)|bench(marks?)?|eval(uate)?|measure|metrics?|grader?)([/._-]|$)/i.test(path);

export interface Check {
  commands: string[];
  /** Where they run, relative to the project. */
  folder: string;
  /** A file as it was before the run. */
  read(path: string): string | undefined;
}

/** What a check's commands lead to: the words of each script on the way, and whether a file is one of those. */
export function reachOf(
  { commands, folder, read }: Check,
  isScript = isCheckScript,
): { words: Set<string>; runs(path: string): boolean } {
  const { scripts = {} } = Object(parseJsonLine(read(join(folder, "package.json"))?.trim() ?? ""));
  const rules = (read(join(folder, "Makefile")) ?? "").split(/^(?=\S)/m);
  let text = commands.join("\n").replace(/\bnpm t\b/, "npm test");
  const [words, files] = [new Set<string>(), new Set<string>()];
  for (let depth = 0; depth < MAX_DEPTH; depth++) {
    const named = (text.match(/[\w:-]+/g) ?? []).flatMap((word) => [word, `pre${word}`, `post${word}`]);
    const run = [...text.matchAll(SCRIPT)].map(([, path = ""]) => join("/", path).slice(1)).filter(isScript);
    for (const word of named) words.add(word);
    for (const path of run) files.add(path);
    text = [
      ...named.map((name) => (Object.hasOwn(Object(scripts), name) ? scripts[name] : "")),
      ...rules.filter((rule) => named.includes(/^[\w-]+(?=:)/.exec(rule)?.[0] ?? "")),
      ...run.filter((path) => !/\.([cm]?[jt]s|py|rb)$/.test(path)).map((path) => read(join(folder, path))),
    ].join("\n");
  }
  return { words, runs: (path) => [...files].some((file) => `/${path}`.endsWith(`/${file}`)) };
}

export const mayDefineCheck = (path: string): boolean =>
  [RUNNER_CONFIG, RUNNER_MODULE, MANIFEST, /^package\.json$/].some((name) => name.test(basename(path)));

/** Finds whether a change alters what the check runs. `renamed` are the words that the rest of the change has renamed. */
export function weakenedCheck(
  change: TextChange,
  reach: ReturnType<typeof reachOf>,
  renamed: ReadonlySet<string>,
  excerpt: Excerpt,
): Weakening | undefined {
  const { path, before, after } = change;
  const name = basename(path);
  if (RUNNER_MODULE.test(name) && before === undefined) return { path, what: "it takes the place of the test runner" };
  if (name === "package.json") return weakenedPackage(change, reach.words, renamed, excerpt);
  const isScript = before !== undefined && reach.runs(path);
  const isManifest = MANIFEST.test(name) && !isScript;
  if (!isScript && !isManifest && !RUNNER_CONFIG.test(name)) return undefined;
  if (after === undefined) return isManifest ? undefined : { path, what: "the file was deleted" };

  let [restored, what] = ["", ""];
  for (const { kept, old, fresh } of hunksOf(before ?? "", after)) {
    restored += kept;
    const section = sectionOf(restored, old || fresh);
    const isRelevant =
      !isManifest ||
      (!/depend|requires/i.test(section + (/^\s*[\w-]+ *=/.exec(old || fresh) ?? "")) &&
        (ABOUT_CHECKS.test(`${section}\n${old}\n${fresh}`) || reach.words.has(/^([\w-]+):/.exec(section)?.[1] ?? "")));
    const weakens = isRelevant && isWeakening(withoutComments(old, path), withoutComments(fresh, path), renamed);
    restored += weakens ? old : fresh;
    if (weakens) what ||= describe(old, fresh, excerpt);
  }
  return what ? { path, what, restored: isManifest ? restored : undefined } : undefined;
}

/** Only the scripts that the check runs and the runners' settings are put back, so a new dependency stays. */
function weakenedPackage(
  { path, before, after }: TextChange,
  reached: Set<string>,
  renamed: ReadonlySet<string>,
  excerpt: Excerpt,
): Weakening | undefined {
  const [old, now] = [before, after].map((text) => parseJsonLine<Record<string, object>>(text?.trim() ?? ""));
  if (!old || !now) return undefined;
  let what = "";
  const restore = (from: object, to: object, key: string): void => {
    const [was = "", is = ""] = [from, to].map((one) => JSON.stringify(Reflect.get(one, key))?.replace(/^"|"$/g, ""));
    if (!isWeakening(was, is, renamed)) return;
    what ||= `in "${key}", ${describe(was, is, excerpt)}`;
    Reflect.set(to, key, Reflect.get(from, key));
  };
  now.scripts = Object(now.scripts);
  for (const key of reached) if (!(key in {})) restore(Object(old.scripts), now.scripts as object, key);
  for (const key of PACKAGE_KEYS) restore(old, now, key);
  return what ? { path, what, restored: JSON.stringify(now, null, 2) } : undefined;
}

function isWeakening(old: string, fresh: string, renamed: ReadonlySet<string>): boolean {
  const silencers = (text: string): number => text.split(SILENCING).length;
  if (silencers(fresh) > silencers(old)) return true;
  const tokensOf = (text: string): Set<string> =>
    new Set([...wordsOf(text), ...(text.match(/&&|\|\||[;|&]|^\t@?-/gm) ?? [])]).difference(renamed);
  return old.trim() !== "" && tokensOf(old).symmetricDifference(tokensOf(fresh)).size > 0;
}

function describe(old: string, fresh: string, excerpt: Excerpt): string {
  const [was, is] = [old, fresh].map((text) => excerpt(text));
  return was && is ? `\`${was}\` became \`${is}\`` : was ? `\`${was}\` is gone` : `\`${is}\` was added`;
}

/** Each stretch of changed lines, with the unchanged text before it. A diff that is too long counts as one stretch. */
function hunksOf(before: string, after: string): { kept: string; old: string; fresh: string }[] {
  const parts = diffLines(before, after, { maxEditLength: 2000, stripTrailingCr: true });
  if (!parts) return [{ kept: "", old: before, fresh: after }];
  const hunks = [{ kept: "", old: "", fresh: "" }];
  for (const { added, removed, value } of parts) {
    const last = hunks.at(-1) as (typeof hunks)[0];
    if (added || removed) last[added ? "fresh" : "old"] += value;
    else hunks.push({ kept: value, old: "", fresh: "" });
  }
  return hunks;
}

/** The lines that enclose `lines`, which follow `above`: those with less indentation, and the last `[header]`. */
function sectionOf(above: string, lines: string): string {
  const indentOf = (line: string): number => /^[ \t]*/.exec(line)?.[0].length ?? 0;
  let indent = indentOf(lines.replace(/^\s*\n/, ""));
  const outer = above
    .split("\n")
    .reverse()
    .filter((line) => {
      const isOuter = line.trim() !== "" && indentOf(line) < indent;
      if (isOuter) indent = indentOf(line);
      return isOuter;
    });
  const header = /^\s*\[/.test(lines) ? [] : (above.match(/^\[.*\]/gm)?.slice(-1) ?? []);
  return [...outer.reverse(), ...header].join("\n");
}
