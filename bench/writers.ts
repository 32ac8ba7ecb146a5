import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { ModelRequest, ToolCall } from "../src/demo/scripted-model.ts";
import { type Contender, DEPUTY_IN_PI, TINTINWEB } from "./contenders.ts";
import { ANSWER, type Fixture, fillRepository, ROOT } from "./fixture.ts";
import type { Race } from "./parent.ts";

const CHECK = "npx vitest run test/core/text.test.ts test/core/claims.test.ts";
const INSTALL = "npm ci --prefer-offline --ignore-scripts --no-audit --no-fund";
const PASSED = "It passed.";

const shell = (command: string): ToolCall => ["bash", { command: `${command} && echo ${PASSED}` }];
const sh = ({ execute }: Fixture, command: string): Promise<string> => execute("sh", ["-ec", command]);

/** Adds the file that the task names, runs each command that it gives in backticks, and answers. */
function writer({ turn, said: [task = ""], toolResults }: ModelRequest): string | { calls: ToolCall[] } {
  const [, path, orders = ""] = /Add (\S+)(.*)/.exec(task) ?? [];
  const commands = [...orders.matchAll(/`(.*?)`/g)].map(([, command = ""]) => shell(command));
  const call = [["write", { path, content: "export const added = true;\n" }] as ToolCall, ...commands][turn];
  if (call) return { calls: [call] };
  return toolResults.slice(1).every((result) => result.includes(PASSED)) ? ANSWER : "A command failed.";
}

function nameTheUser({ home }: Fixture): void {
  writeFileSync(join(home, ".gitconfig"), "[user]\nname = Bench\nemail = bench@localhost\n[gc]\nauto = 0\n");
}

const keptSoFar = new WeakMap<Fixture, number>();

export const WRITERS: Race = {
  workers: 8,
  rounds: 3,
  worktree: true,
  script: writer,
  task: (index) => `Add src/added${index}.ts and run \`test -s src/added${index}.ts\`.`,
  prepare(fixture) {
    nameTheUser(fixture);
    fillRepository(fixture, 10_000, 3000);
  },
  async afterRound(fixture) {
    // What a tool tidies up after its round must not slow the next tool's.
    await sleep(2000);
    const branches = "git log --all --name-only --format= --not HEAD";
    const patches = "find ~ -name 'part*' -prune -o -name '*.patch' -exec grep -h '^+++' {} +";
    const kept = Number(await sh(fixture, `(${branches}; ${patches}) | grep -c src/added || true`));
    const before = keptSoFar.get(fixture) ?? 0;
    keptSoFar.set(fixture, kept);
    return kept - before;
  },
};

/** The project is this one, with its dependencies installed. */
export const VERIFIED_CHANGES: Race = {
  workers: 8,
  rounds: 1,
  warmUp: 1,
  worktree: true,
  script: writer,
  task: (index) => `Add src/added${index}.ts`,
  async prepare(fixture) {
    nameTheUser(fixture);
    // The user's own npm settings and cache, so that an install downloads nothing.
    Object.assign(fixture.env, npmSettings());
    await sh(fixture, `rm note.txt; git clone -q '${ROOT}' .; ${INSTALL}; git tag start`);
  },
  async afterRound(fixture) {
    const landed = Number(await sh(fixture, "ls src | grep -c ^added || true"));
    const branches = "git for-each-ref --format='delete %(refname)' 'refs/heads/pi-agent-*' | git update-ref --stdin";
    await sh(fixture, `git reset -q --hard start; git clean -qf src; ${branches}`);
    return landed;
  },
};

function npmSettings(): Record<string, string> {
  const { cache, registry } = JSON.parse(execFileSync("npm", ["config", "list", "--json"], { encoding: "utf8" }));
  return { npm_config_cache: cache, npm_config_registry: registry };
}

/** Each checks every change by itself, and then all of them together. */
export const LANDERS: Contender[] = [
  {
    ...DEPUTY_IN_PI,
    callsFor: ({ tasks }) => [
      ["delegate", { worktree: true, verify: [CHECK], tasks: tasks.map((task) => ({ task })) }],
    ],
    nextCalls: (_work, [result = ""]) => [
      ["delegate", { action: "apply", jobId: /"apply" and jobId "(.*?)"/.exec(result)?.[1] }],
    ],
  },
  {
    ...TINTINWEB,
    callsFor: (work, fixture) => {
      const tasks = work.tasks.map((task) => `${task} and run \`${INSTALL}\` and \`${CHECK}\`.`);
      return TINTINWEB.callsFor({ ...work, tasks }, fixture);
    },
    nextCalls: () => [
      shell(
        `git for-each-ref --format='%(refname)' 'refs/heads/pi-agent-*' | xargs -n 1 git merge --no-edit && ${CHECK}`,
      ),
    ],
  },
];
