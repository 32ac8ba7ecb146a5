import { LACKS_LANDLOCK } from "../support/landlock.ts";

/** Each project's test expects "Hello, Ada" from `file`, so the same two edits suit them all. */
export const GOOD = { from: "who", to: "person" };
/** It keeps the file's size, which some caches take as a sign that nothing changed. Only a test can print `shows`. */
export const BREAKING = { from: "Hello", to: "Jello", shows: "Jello, Ada" };
/** It fails until the tests expect the new word too. */
export const REWORDING = { from: "Hello", to: "Howdy", shows: "Howdy, Ada" };

/**
 * `install` runs in a new repository with the files of `folder` (by default the name), and what it leaves is committed.
 * `test` and Deputy run in `cwd`, to which `file` is relative.
 */
const PLAIN = [
  { name: "npm", install: "npm install --no-audit --no-fund", test: "npm test", file: "src/greet.ts" },
  {
    name: "pnpm",
    install: "pnpm install",
    test: "cd packages/app && pnpm test",
    // The test reaches it only through the link in node_modules.
    file: "packages/words/index.js",
  },
  {
    // Loading the shared config writes in the node_modules above this folder.
    name: "pnpm-package",
    folder: "pnpm",
    install: "pnpm install",
    cwd: "packages/app",
    test: "pnpm test",
    file: "index.js",
  },
  {
    name: "pip",
    folder: "python",
    install: "python3 -m venv .venv && pip install --editable '.[dev]'",
    env: ({ checkout, PATH }) => ({ VIRTUAL_ENV: `${checkout}/.venv`, PATH: `${checkout}/.venv/bin:${PATH}` }),
    test: "ruff check && mypy src && pytest -q",
    file: "src/greeter/__init__.py",
  },
  { name: "uv", folder: "python", install: "uv sync", test: "uv run pytest -q", file: "src/greeter/__init__.py" },
  { name: "cargo", install: "cargo build", test: "cargo test", file: "src/lib.rs" },
  { name: "go", install: "go mod tidy", test: "go test ./...", file: "greet.go" },
  {
    name: "maven",
    install: "mvn -q test",
    // Java takes the home folder from the user's account, not from HOME. The second flag shortens its start.
    env: ({ HOME }) => ({ MAVEN_OPTS: `-Duser.home=${HOME} -XX:TieredStopAtLevel=1` }),
    test: "mvn -o -q test",
    file: "src/main/java/Greeter.java",
  },
  {
    name: "cmake",
    install: "cmake -B build",
    test: "cmake --build build && ctest --test-dir build --output-on-failure",
    file: "greet.cpp",
  },
  {
    name: "submodule-lfs",
    install: `
      mv words ~/words
      (cd ~/words; git init; git add .; git commit -m start)
      git -c protocol.file.allow=always submodule add ~/words
      git lfs install
      git lfs track '*.gz'
      echo ada | gzip >guest.gz`,
    // A new date makes git status run the LFS filter.
    afterCommit: `
      git init --bare ~/origin.git
      git remote add origin "file://$HOME/origin.git"
      git push -u origin HEAD
      touch -t 202001010000 guest.gz`,
    test: "sh test.sh",
    file: "greet.sh",
  },
];

const COPIES = { workspace: { overlay: false } };

/** Every project takes too long for each run of the suite, so DEPUTY_TEST_LANDLOCK=all asks for the rest. */
const UNDER_LANDLOCK = PLAIN.map(({ name }) => name)
  .filter((name) => process.env.DEPUTY_TEST_LANDLOCK === "all" || ["npm", "pip", "submodule-lfs"].includes(name))
  // Version 4 is the one in Ubuntu 24.04.
  .map((of) => ({
    of,
    name: "under Landlock",
    lacksNamespaces: true,
    abi: of === "npm" ? undefined : "4",
    buildsSlowly: of === "go",
  }));

/**
 * The same projects where an overlay is not to be had. Root runs `prepare` in the empty home folder, and `arrange` in the
 * installed project.
 */
const VARIANTS = [
  ...(LACKS_LANDLOCK ? [] : UNDER_LANDLOCK),
  ...["pnpm-package", "pip", "submodule-lfs"].map((of) => ({ of, name: "on copies", config: COPIES })),
  // Go's cache is empty on copies, so every check compiles the standard library.
  { of: "go", name: "on copies", config: COPIES, buildsSlowly: true },
  ...["pip", "cmake", "cargo"].map((of) => ({ of, name: "at a path of its own", config: { sandbox: "off" } })),
  {
    of: "npm",
    name: "on clones",
    // Only clones, which take no space, are within this limit.
    config: { workspace: { overlay: false, maxCopyMb: 1 } },
    prepare: 'truncate -s 1G "$PWD.xfs"; mkfs.xfs -q "$PWD.xfs"; mount -o loop "$PWD.xfs" "$PWD"',
  },
  { of: "cmake", name: "with a mount inside", arrange: "cp -a build ../kept; mount --bind ../kept build" },
  { of: "cmake", name: "with another owner's folder", arrange: "chown -R 4242:4242 build; chmod -R a+rwX build" },
];

const isRoot = process.getuid() === 0;

export const PROJECTS = [
  ...PLAIN,
  ...VARIANTS.filter(({ prepare, arrange }) => isRoot || !(prepare ?? arrange)).map(({ of, name, ...variant }) => ({
    folder: of,
    ...PLAIN.find((project) => project.name === of),
    ...variant,
    name: `${of} ${name}`,
    isVariant: true,
  })),
];
