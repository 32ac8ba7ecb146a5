import { lstatSync, readdirSync, readFileSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { readCodexSetup } from "../../src/runners/codex/setup.ts";
import { ProgramHome } from "../../src/runners/home.ts";
import { scratchFolder, writeFiles } from "../support/files.ts";

const login = (n, account_id = "one") => ({ tokens: { access_token: `a${n}`, refresh_token: `r${n}`, account_id } });

function loggedIn() {
  const root = scratchFolder();
  writeFiles(root, { ".codex/auth.json": login(1) });
  const open = (name) => {
    const program = { ...readCodexSetup({ HOME: root }), sessionsFolder: "sessions" };
    const home = new ProgramHome({ home: join(root, name), sessions: join(root, `${name}-sessions`) }, program);
    onTestFinished(home.close);
    return home;
  };
  return { root, open, read: (folder) => JSON.parse(readFileSync(join(root, folder, "auth.json"), "utf8")) };
}

test("a new token reaches the user's file, also behind a link, and the runs that are at work", async () => {
  const { root, open, read } = loggedIn();
  renameSync(join(root, ".codex/auth.json"), join(root, "auth.json"));
  symlinkSync("../auth.json", join(root, ".codex/auth.json"));
  const [first] = [open("first"), open("second")];
  writeFiles(root, { "first/auth.json": login(2) });
  first.close();
  expect([read(""), readdirSync(join(root, "first"))]).toEqual([login(2), []]);
  expect(lstatSync(join(root, ".codex/auth.json")).isSymbolicLink()).toBe(true);
  await vi.waitFor(() => expect(read("second")).toEqual(login(2)), 30_000);
});

test.each([
  ["an emptied copy", {}, login(1)],
  ["a broken copy", "{", login(1)],
  ["another account", login(2, "two"), login(1)],
  ["a refresh after the user has logged in again", login(2), login(30)],
  ["a refresh after the user has logged out", login(2), {}],
])("%s does not replace the user's login", (_, copy, own) => {
  const { root, open, read } = loggedIn();
  const home = open("run");
  writeFiles(root, { "run/auth.json": copy, ".codex/auth.json": own });
  home.close();
  expect(read(".codex")).toEqual(own);
});
