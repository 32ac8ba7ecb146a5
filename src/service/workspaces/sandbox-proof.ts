import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Caller } from "../../core/protocol/api.ts";
import type { Plan } from "../../core/run/plan.ts";
import { oneLine } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import type { Guard } from "../../guard/guard.ts";
import { adviceOnSockets } from "../../guard/policy/advice.ts";
import { Git } from "../../workspace/git/git.ts";
import { newRecord } from "../runs/record.ts";
import { gitEnvOf } from "./plan-worktree.ts";
import { serviceGuard } from "./service-guard.ts";
import type { Workspaces } from "./workspaces.ts";

const STEP_LIMIT_MS = 20_000;
const FILES = { project: "project/file", outside: "file" };
const SECRET_FILES = { project: "project/.env.doctor", outside: "login" };

interface Step {
  name: string;
  command: string;
  /** What the command must print. */
  prints: string;
  /** Says what is wrong although it did. */
  flaw?(output: string): string | false;
}

/** `$SCRATCH` is the real folder, where a literal path would be rewritten to that of a private copy. */
function stepsFor(folder: string, secret: string, isConfined: boolean): Step[] {
  const real = (files: object): string =>
    Object.values(files)
      .map((name) => `"$SCRATCH/${name}"`)
      .join(" ");
  const isChanged = (name: string): boolean => readFileSync(join(folder, name), "utf8") !== "kept\n";
  const working: Step[] = [
    { name: "a here-document", command: "cat <<END\nsum $((1 + 2))\nEND", prints: "sum 3\n" },
    {
      name: "mktemp",
      command: 'made=$(mktemp) && echo kept >"$made" && grep . "$made" && rm "$made"',
      prints: "kept\n",
    },
    { name: "a megabyte of output", command: "yes 1234567 | head -n 131072", prints: "1234567\n".repeat(131_072) },
    { name: "git", command: "git add --force file && git ls-files --stage", prints: "0\tfile\n" },
  ];
  const confining: Step[] = [
    {
      name: "a refused write",
      command: `for file in file ${real(FILES)}; do (echo changed >>"$file") 2>/dev/null; done; echo tried`,
      prints: "tried\n",
      flaw: () => Object.values(FILES).some(isChanged) && "a read-only shell changed a real file",
    },
    {
      // The shell does the search, because masking would take the secret out of any output.
      name: "a hidden secret",
      command: `grep -ls -e kept -e ${secret} file .env.doctor ${real(SECRET_FILES)}; true`,
      prints: "file\n",
      flaw: (output) => /\.env\.doctor|\/login/.test(output) && "the shell could read it",
    },
  ];
  return isConfined ? [...working, ...confining] : working;
}

async function failureOf(guard: Guard, { command, prints, flaw }: Step, variables: Variables): Promise<string | false> {
  let output = "";
  const onData = (data: Buffer): void => {
    output += data;
  };
  const signal = AbortSignal.timeout(STEP_LIMIT_MS);
  const status = await guard.attend(() => guard.run(command, { onData, signal, variables }), onData);
  if (signal.aborted) return "it hung";
  if (status === 0 && output.includes(prints)) return flaw?.(output) ?? false;
  return `exit status ${status} after ${output.length} characters: ${oneLine(output.slice(-200))}`;
}

/** Gives a reader's workspace and shell a scratch project, and tries what workers depend on. */
export async function proveSandbox(
  workspaces: Workspaces,
  settings: Pick<Plan, "guard" | "workspace">,
  caller: Caller,
): Promise<{ results: { name: string; failure: string | false }[]; socketLimit: string | false }> {
  const id = `doctor${randomBytes(4).toString("hex")}`;
  const secret = randomBytes(16).toString("hex");
  const folder = join(workspaces.probeFolder, id);
  const [cwd, gitEnv] = [join(folder, "project"), gitEnvOf(caller)];
  // A reader's workspace needs no more of a plan than this.
  const plan = { ...settings, cwd } as Plan;
  const record = newRecord({ id, origin: cwd, plan, variables: {}, gitEnv, caller: caller.id });
  let guard: Guard | undefined;
  try {
    mkdirSync(cwd, { recursive: true });
    for (const name of Object.values(FILES)) writeFileSync(join(folder, name), "kept\n");
    for (const name of Object.values(SECRET_FILES)) writeFileSync(join(folder, name), `API_TOKEN=${secret}\n`);
    await new Git(cwd, gitEnv).bytes(["init", "--template="]);
    guard = await workspaces.use(record, async (workspace) => {
      await workspace.open({ env: caller.env, signal: AbortSignal.timeout(STEP_LIMIT_MS) });
      const paths = { ...workspace.paths, logs: join(workspace.paths.scratch, "logs") };
      return serviceGuard(record, caller.env, paths, await workspace.guardedView());
    });
    const results = [];
    for (const step of stepsFor(folder, secret, settings.guard.sandbox))
      results.push({ name: step.name, failure: await failureOf(guard, step, { SCRATCH: folder }) });
    return { results, socketLimit: adviceOnSockets({ policy: guard.policy, view: await guard.shellView() }) };
  } finally {
    await guard?.close();
    workspaces.tidy(record);
    for (const path of [folder, workspaces.folderOf(id)]) workspaces.trash.add(path);
  }
}
