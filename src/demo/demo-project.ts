import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type Deputy } from "../client/index.ts";
import { codeOf, DeputyError } from "../core/errors.ts";
import { pick } from "../core/variables.ts";
import { replyTo } from "./replies.ts";
import { type ModelReply, type ModelRequest, startScriptedModel } from "./scripted-model.ts";
import { DEMO_FILES } from "./story.ts";

/** The scripted model pauses this long, so that the user can follow the demo. */
const THINKING_MS = 500;
const TESTS_TIMEOUT_MS = 60_000;
const MINOR_COUNTS = /^ℹ (?!pass|fail).*\n/gm;

export interface DemoProject {
  deputy: Deputy;
  repository: string;
  /** Gives scripted workers a shell on a machine that has no sandbox, and says whether that was needed. */
  allowShell?(): Promise<boolean>;
  cleanUp(): Promise<void>;
}

/** With a real model the runs go to the user's own service. Without one, everything is thrown away afterwards. */
export async function createDemoProject(realModel: string | undefined): Promise<DemoProject> {
  const scratch = mkdtempSync(join(tmpdir(), "deputy-demo-"));
  const repository = join(scratch, "shop");
  createRepository(repository);
  if (realModel) return { deputy: connect({ cwd: repository }), repository, cleanUp: async () => {} };

  const model = await startScriptedModel(scriptedReply);
  const agentDir = join(scratch, ".pi", "agent");
  mkdirSync(agentDir, { recursive: true });
  writeFileSync(join(agentDir, "models.json"), JSON.stringify({ providers: { scripted: model.provider(["demo"]) } }));
  writeFileSync(join(agentDir, "settings.json"), JSON.stringify({ defaultProvider: "scripted", defaultModel: "demo" }));
  const env = {
    ...pick(process.env, (name) => /^(DEPUTY_\w+|TMPDIR|LANG|PI_PACKAGE_DIR)$/.test(name)),
    PATH: [dirname(process.execPath), process.env.PATH].join(delimiter),
    HOME: scratch,
    PI_OFFLINE: "1",
  };
  const deputy = connect({ agentDir, cwd: repository, env });
  const allowShell = async (): Promise<boolean> => {
    const lacksSandbox = (await deputy.doctor()).some(({ name, status }) => name === "sandbox" && status === "error");
    if (lacksSandbox) writeFileSync(join(agentDir, "deputy.json"), JSON.stringify({ sandbox: "off" }));
    return lacksSandbox;
  };
  const cleanUp = async (): Promise<void> => {
    model.close();
    await deputy.stopService();
    rmSync(scratch, { recursive: true, force: true });
  };
  return { deputy, repository, allowShell, cleanUp };
}

function createRepository(folder: string): void {
  mkdirSync(folder);
  for (const [name, text] of Object.entries(DEMO_FILES)) writeFileSync(join(folder, name), text);
  const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  const git = (...args: string[]): unknown => execFileSync("git", args, { cwd: folder, env, stdio: "pipe" });
  try {
    git("init");
    git("add", ".");
    git("-c", "user.name=Deputy demo", "-c", "user.email=demo@example.invalid", "commit", "--message=Add the cart");
  } catch (error) {
    rmSync(dirname(folder), { recursive: true });
    throw codeOf(error) === "ENOENT" ? new DeputyError("The demo needs git. Install it.") : error;
  }
}

async function scriptedReply(request: ModelRequest): Promise<ModelReply> {
  await sleep(THINKING_MS);
  return replyTo(request);
}

/** Runs the repository's tests as its user would, without Deputy. */
export function runTests(repository: string): { passed: boolean; output: string } {
  const options = { cwd: repository, env: {}, encoding: "utf8", timeout: TESTS_TIMEOUT_MS } as const;
  const { status, stdout } = spawnSync(process.execPath, ["--test", "--test-reporter=spec"], options);
  return { passed: status === 0, output: stdout.replace(MINOR_COUNTS, "") };
}
