import { execFile, execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { cpSync, lstatSync, mkdtempSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { startScriptedModel } from "../../src/demo/scripted-model.ts";
import { writeFiles } from "../support/files.ts";
import { buildNoNamespaces } from "../support/landlock.ts";
import { bash } from "../support/world.ts";

const { PROJECTS_DIR, PROJECTS_PATH, DEPUTY_TEST_CONFIG } = process.env;
const NOBODY = 65534;

export const LIST_IGNORED = "git ls-files --others --ignored --exclude-standard --directory";

export const USERS =
  process.getuid() === 0
    ? [{ name: "root" }, { name: "an ordinary user", uid: NOBODY, gid: NOBODY }]
    : [{ name: "an ordinary user" }];

/** What package managers need to reach their registries from this network. */
const NETWORK = Object.fromEntries(
  Object.entries(process.env).filter(([name]) =>
    /^(SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|(https?|no)_proxy)$/i.test(name),
  ),
);

const EARLIER_RESULTS = /^<result .*<\/result>\s+/s;

/** Runs the task's first line as a command, and answers with its output. */
const script = ({ turn, said, toolResults }) =>
  turn === 0 ? bash(said[0].replace(EARLIER_RESULTS, "").split("\n")[0]) : `It printed:\n${toolResults[0]}`;

/** A user with a project in a home of their own. Unlike a world, it outlasts a test, and its commands may drop root. */
export async function createUser({ uid, gid }, project) {
  const home = mkdtempSync(join(PROJECTS_DIR, "home-"));
  const asRoot = (commands, folder) => commands && execFileSync("sh", ["-ec", commands], { cwd: folder });
  asRoot(project.prepare, home);
  const checkout = join(home, "project");
  const cwd = join(checkout, project.cwd ?? "");
  const model = await startScriptedModel(script);
  cpSync(join(import.meta.dirname, project.folder ?? project.name), checkout, { recursive: true });
  writeFiles(home, {
    ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n",
    ".pi/agent/models.json": { providers: { lab: model.provider(["main"]) } },
    ".pi/agent/settings.json": { defaultProvider: "lab", defaultModel: "main" },
    ".pi/agent/deputy.json": { verify: { rounds: 0 }, ...project.config, ...JSON.parse(DEPUTY_TEST_CONFIG || "{}") },
  });
  if (uid) execFileSync("chown", ["-R", `${uid}:${gid}`, home]);

  const env = { ...NETWORK, HOME: home, PATH: PROJECTS_PATH, PI_OFFLINE: "1" };
  Object.assign(env, project.env?.({ ...env, checkout }), project.abi && { DEPUTY_LANDLOCK_ABI: project.abi });

  const wrapper = project.lacksNamespaces ? [buildNoNamespaces(home)] : [];

  const launch = (command, args, folder = cwd) =>
    new Promise((resolve) => {
      const [program, ...rest] = [...wrapper, command, ...args];
      execFile(program, rest, { cwd: folder, env, uid, gid, timeout: 240_000 }, (error, stdout, stderr) =>
        resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
      ).stdin.end();
    });

  async function succeed(command, args, folder) {
    const { status, stdout, stderr } = await launch(command, args, folder);
    if (status !== 0) throw new Error(`${command} ${args.join(" ")} ended with ${status}:\n${stdout}${stderr}`);
    return stdout;
  }
  const shell = (commands, folder = checkout) => succeed("sh", ["-ec", commands], folder);

  return {
    cwd,
    shell,
    arrange: () => asRoot(project.arrange, checkout),
    deputy: (...args) => succeed("deputy", args),

    /** The one run that `run` or `map` starts, or the landing of `apply`, whatever its outcome, with the command's exit status. */
    async run(...args) {
      const { status, stdout, stderr } = await launch("deputy", [...args, "--json"]);
      if (!stdout) throw new Error(`deputy ended with ${status}:\n${stderr}`);
      return { status, ...[JSON.parse(stdout)].flat()[0] };
    },

    /** Each path in the checkout with its owner, mode and content, and under ".git" what git has recorded. */
    async snapshot({ withIgnored }) {
      const ignored = withIgnored ? "" : await shell(LIST_IGNORED);
      const skipped = new Set([".git", ...ignored.split(/\/?\n/)]);
      const recorded = await shell(`
        git symbolic-ref HEAD; git ls-files --stage; git config --local --list
        git for-each-ref | grep -v refs/heads/deputy/`);
      const entries = new Map([[".git", recorded]]);
      const names = ["."];
      for (const name of names) {
        if (skipped.has(name)) continue;
        const path = join(checkout, name);
        const stat = lstatSync(path);
        const content = stat.isFile() ? hash("sha1", readFileSync(path)) : stat.isSymbolicLink() && readlinkSync(path);
        entries.set(name, `${stat.uid} ${stat.mode} ${content}`);
        if (stat.isDirectory()) names.push(...readdirSync(path).map((child) => join(name, child)));
      }
      return entries;
    },

    async close() {
      model.close();
      await succeed("deputy", ["service", "stop"]);
    },
  };
}
