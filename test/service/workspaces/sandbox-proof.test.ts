import { globSync } from "node:fs";
import { expect, test } from "vitest";
import { contentsOf, pathWithScripts } from "../../support/files.ts";
import { createWorld, ISOLATIONS } from "../../support/world.ts";

const WORKING = "passed a here-document, mktemp, a megabyte of output, git";
const proofBy = async (deputy) => (await deputy.doctor()).find(({ name }) => name === "shell");

test.each(["overlays", "copies"])("doctor proves the sandbox with %s, and leaves nothing behind", async (way) => {
  const world = await createWorld(undefined, { ...ISOLATIONS[way](), project: { file: "the user's" } });

  expect(await proofBy(world.deputy)).toMatchObject({
    status: "ok",
    detail: `${WORKING}, a refused write, a hidden secret`,
  });
  expect(contentsOf(world.project)).toEqual({ file: "the user's" });
  expect(globSync("*/{probes,workspaces,runs}/doctor*", { cwd: world.agentDir })).toEqual([]);
  expect(world.requests).toEqual([]);
});

test("with the sandbox off, doctor claims no confinement", async () => {
  const world = await createWorld(undefined, { config: { sandbox: "off" } });
  expect(await proofBy(world.deputy)).toMatchObject({ status: "ok", detail: WORKING });
});

/** A bubblewrap that shows a real path of the doctor's scratch folder on top of the sandbox's own mounts. */
const leaking = (option, name) => ({
  bwrap: `for argument; do
    [[ $argument != */probes/doctor*/project ]] || path=\${argument%project}${name}
    [[ $argument != --remount-ro || -z $path || $((shown++)) != 0 ]] || all+=(${option} "$path" "$path")
    all+=("$argument")
  done
  exec bwrap "\${all[@]}"`,
});

const FAULTS = [
  ["a here-document", { cat: '[ $# = 0 ] || exec cat "$@"' }],
  ["mktemp", { mktemp: "echo /nonexistent/tmp.1" }],
  ["a megabyte of output", { yes: 'yes "$@" | head -c 65536' }],
  ["git", { git: '[ "$1" != add ] || exit 128; exec git "$@"' }],
  ...(process.platform === "linux"
    ? [
        ["a refused write", leaking("--bind", "file")],
        ["a refused write", leaking("--bind", "project/file")],
        ["a hidden secret", leaking("--ro-bind", "login")],
        ["a hidden secret", leaking("--ro-bind", "project/.env.doctor")],
      ]
    : []),
];

test("each step of the proof fails on its own fault, and on no other", async () => {
  const world = await createWorld();
  for (const [step, scripts] of FAULTS) {
    const { status, detail } = await proofBy(world.client({ env: { PATH: pathWithScripts(world.env.PATH, scripts) } }));
    expect.soft([status, detail.match(/(?<=Failed )[^(]+(?= \()/g)], detail).toEqual(["error", [step]]);
  }
});
