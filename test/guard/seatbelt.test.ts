import { join } from "node:path";
import { expect, test } from "vitest";
import { isWithin } from "../../src/core/paths.ts";
import { Policy } from "../../src/guard/policy/policy.ts";
import { seatbeltProfile } from "../../src/guard/sandbox/seatbelt.ts";

/* These tests read the profile's text. Only on macOS do the other tests run it. */

const [home, state] = ["/Users/ada", "/Users/ada/.pi/agent/deputy"];
const root = `${home}/a "project" with a path that is longer than the state folder's`;

function profileOf(mounts, { relocated, guarded = [], ...settings } = {}) {
  const paths = {
    cwd: root,
    root,
    agentDir: `${home}/.pi/agent`,
    scratch: "/private/tmp/d/run",
    logs: `${state}/logs`,
  };
  const policy = new Policy(
    { ...paths, protected: guarded, live: [], hidden: [state, "/private/tmp/d"] },
    { read: [], hide: [], network: true, ...settings },
    { HOME: home },
  );
  return seatbeltProfile(policy, { mounts: [{ path: "/private/tmp", grant: "write" }, ...mounts], relocated });
}

/** What the last clause for this operation and path says. */
function allows(profile, operation, path) {
  const plain = profile.replace(/\(remote unix-socket (.*)\)\)$/gm, "$1)");
  const clauses = [...plain.matchAll(/^\((allow|deny) ([^(]+)\((subpath|literal) (".*")\)\)$/gm)];
  const last = clauses.findLast(
    ([, , operations, filter, text]) =>
      operations.split(" ").some((one) => operation.startsWith(one.replace("*", "") || "none")) &&
      (filter === "literal" ? JSON.parse(text) === path : isWithin(JSON.parse(text), path)),
  );
  return last?.[1] === "allow";
}

test("no folder above a protected or hidden path can be renamed, and other folders can", () => {
  const profile = profileOf(
    [
      { path: root, grant: "write" },
      { path: `${root}/.git/hooks`, grant: "read" },
    ],
    { hide: ["config/prod/keys"] },
  );
  const names = ["", ".git", ".git/hooks", "config", "config/prod", "src", "config/dev", ".git/index"];
  const movable = names.filter((name) => allows(profile, "file-write-unlink", join(root, name)));
  expect(movable).toEqual(["src", "config/dev", ".git/index"]);
});

test("a run in a copy reads the checkout's git objects and none of its files", () => {
  const relocated = `${state}/copy`;
  const mounts = [
    { path: root, grant: "hidden" },
    { path: relocated, grant: "write" },
    { path: `${state}/git/0`, grant: "read", source: `${root}/.git` },
  ];
  const profile = profileOf(mounts, { relocated, hide: ["keys"] });
  const paths = [`${root}/.git/objects/a`, `${relocated}/a`, `${root}/a`, `${relocated}/keys`, `${state}/deputy.db`];
  expect(paths.filter((path) => allows(profile, "file-read-data", path))).toEqual(paths.slice(0, 2));
  expect(paths.filter((path) => allows(profile, "file-write-data", path))).toEqual([paths[1]]);
});

test("the project's sockets are open, except in its hidden folders", () => {
  const profile = profileOf([{ path: `${root}/.docker`, grant: "hidden" }], { read: [`${home}/open.sock`] });
  const open = [`${root}/own.sock`, "/private/tmp/d/run/tmp/own.sock", `${home}/open.sock`];
  const paths = [...open, `${root}/.docker/run/docker.sock`, `${state}/service.sock`, `${home}/other.sock`];
  expect(paths.filter((path) => allows(profile, "network-outbound", path))).toEqual(open);
});

test("a protected path cannot be created, nor replaced if it is a link", () => {
  const mounts = [
    { path: root, grant: "write" },
    { path: `${root}/.git/commondir`, grant: "read" },
  ];
  const profile = profileOf(mounts, { guarded: [`${root}/.claude`] });
  expect(allows(profile, "file-write-unlink", `${root}/.claude`)).toBe(false);
  expect(profile).toContain(`(deny file-write* (literal ${JSON.stringify(`${root}/.git/commondir`)}))`);
});

test.each([true, false])("every clause is whole, and TLS's services follow the network, which is %s", (network) => {
  const profile = profileOf([], { network, gpu: true });
  for (const line of profile.replace(/"(\\.|[^"\\])*"/g, "").split("\n"))
    expect(line.split("(").length, line).toBe(line.split(")").length);
  expect(profile.includes('"com.apple.SecurityServer"')).toBe(network);
});
