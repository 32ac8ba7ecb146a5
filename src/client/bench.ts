import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pMap from "p-map";
import { DeputyError } from "../core/errors.ts";
import type { Preview, RunSettings } from "../core/protocol/api.ts";
import type { RunEvent } from "../core/run/events.ts";
import type { EndedRun, EndReason, Run } from "../core/run/run.ts";
import { formatCost } from "../core/text/describe-run.ts";
import { formatDuration } from "../core/text/duration.ts";
import { oneLine } from "../core/text/text.ts";
import type { SetupClient } from "./setup-client.ts";

const TEXT_TASK = "Explain in about 100 words what a hash table is.";
const LOOP_TASK =
  "Find a code, in three steps. Call ls. Call read on the file whose name starts with start-, which gives a word. Call grep for that word. Then answer with the code on the line that you found.";
/** The end reasons that are the model's own fault. */
const MODEL_FAULTS: EndReason[] = ["empty-reply", "written-call", "turn-cap", "cut-off"];
/** Providers have no code for "this model cannot use tools", so only their message tells. */
const MENTIONS_TOOLS = /\btool|function.?call/i;

type TaskOptions = RunSettings & { task: string; signal?: AbortSignal };

/** The part of the client that a benchmark uses. */
interface BenchClient extends Pick<SetupClient, "models" | "recordVerdict"> {
  preview(options: TaskOptions): Promise<Preview>;
  start(options: TaskOptions): Promise<Run>;
  wait(
    run: Run,
    options: { timeoutMs: number; signal?: AbortSignal; onPause(run: Run, reason: string): void },
  ): Promise<Run>;
  cancel(run: Run): Promise<EndedRun>;
  events(run: Run, options: { follow: false }): AsyncIterable<RunEvent>;
}

export interface BenchOptions {
  prompt?: string;
  /** Default: Pi's default model, and those that the config and the agents name. */
  models?: string[];
  concurrency?: number;
  /** For each of a model's two tasks. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** `error` is not the model's fault, as with a bad key or a time-out, so it is not stored as a verdict. */
type Grade = "pass" | "fail" | "error";

export interface BenchResult {
  model: string;
  text: Grade;
  tools: Grade;
  firstTokenMs?: number;
  tokensPerSecond?: number;
  cost: number;
  problem?: string;
}

export async function bench(deputy: BenchClient, options: BenchOptions = {}): Promise<BenchResult[]> {
  const { concurrency = 4 } = options;
  if (!Number.isInteger(concurrency) || concurrency < 1) throw new DeputyError("The concurrency must be 1 or more.");
  const named = await Promise.all(
    (options.models ?? []).map((model) => deputy.preview({ task: "-", model, tools: [] })),
  );
  const models = options.models?.length
    ? named.flatMap(({ model, fallbacks }) => [model, ...fallbacks])
    : (await deputy.models()).filter(({ configured }) => configured).map(({ model }) => model);
  if (models.length === 0) throw new DeputyError("There is no model to try. Start pi and enter /login.");
  return await pMap(new Set(models), (model) => benchModel(deputy, model, options), { concurrency });
}

async function benchModel(deputy: BenchClient, model: string, options: BenchOptions): Promise<BenchResult> {
  const { prompt, timeoutMs = 120_000, signal } = options;
  const attempt = async (settings: TaskOptions): Promise<EndedRun> => {
    const run = await deputy.start({
      ...settings,
      model,
      signal,
      isProbe: true,
      maxTurns: 10,
      retry: { maxRetries: 1 },
    });
    // A model that its provider has paused is reported at once, with the reason.
    const paused = Promise.withResolvers<string>();
    const waiting = deputy.wait(run, { timeoutMs, signal, onPause: (_, reason) => paused.resolve(`It is ${reason}.`) });
    const error = await Promise.race([paused.promise, waiting.then(() => undefined).catch(() => undefined)]);
    return { error, ...(await deputy.cancel(run)) };
  };
  const textRun = await attempt({ task: prompt || TEXT_TASK, tools: [] });

  const cwd = mkdtempSync(join(tmpdir(), "deputy-bench-"));
  const [name, word, code] = Array.from({ length: 3 }, () => crypto.randomUUID().slice(0, 8));
  writeFileSync(join(cwd, `start-${name}.txt`), `The word is w${word}\n`);
  writeFileSync(join(cwd, "list.txt"), `w00000000 has the code c00000000\nw${word} has the code c${code}\n`);
  const toolRun = await attempt({ task: LOOP_TASK, cwd, tools: ["ls", "read", "grep"] }).finally(() =>
    rmSync(cwd, { recursive: true, force: true }),
  );

  const text = gradeOf(textRun, true);
  const tools = gradeOf(toolRun, toolRun.text.includes(`c${code}`));
  if (tools !== "error") await deputy.recordVerdict(model, tools === "pass");
  const [failed] = [text !== "pass" && textRun, tools !== "pass" && toolRun].filter((run) => run !== false);
  const defaultProblem =
    failed?.outcome === "cancelled" ? `No answer in ${formatDuration(timeoutMs)}.` : "It did not find the code.";
  return {
    model,
    text,
    tools,
    ...(await speedOf(deputy, textRun)),
    cost: textRun.usage.cost + toolRun.usage.cost,
    problem: failed && (failed.error ?? defaultProblem),
  };
}

function gradeOf({ outcome, endReason, models }: EndedRun, isRight: boolean): Grade {
  if (outcome === "done") return isRight ? "pass" : "fail";
  const refusesTools = models.some(
    ({ left }) => (left?.cause === "rejected" || left?.cause === "no-model") && MENTIONS_TOOLS.test(left.error),
  );
  return MODEL_FAULTS.includes(endReason) || (endReason === "model-error" && refusesTools) ? "fail" : "error";
}

async function speedOf(deputy: BenchClient, run: EndedRun): Promise<Partial<BenchResult>> {
  for await (const event of deputy.events(run, { follow: false })) {
    if (event.type !== "reply" || !event.timing || event.stop === "error") continue;
    const { firstTokenMs, totalMs } = event.timing;
    // For a reply that arrived all at once, measure the rate over the whole request.
    const ms = totalMs - firstTokenMs > 50 ? totalMs - firstTokenMs : Math.max(1, totalMs);
    return { firstTokenMs, tokensPerSecond: Math.round((event.usage.output * 1000) / ms) };
  }
  return {};
}

export function benchRows(results: BenchResult[]): string[][] {
  return [
    ["MODEL", "TEXT", "TOOLS", "FIRST TOKEN", "TOKENS/S", "COST", ""],
    ...results.map(({ model, text, tools, firstTokenMs, tokensPerSecond, cost, problem = "" }) => [
      oneLine(model),
      text,
      tools,
      firstTokenMs === undefined ? "" : `${firstTokenMs} ms`,
      String(tokensPerSecond ?? ""),
      formatCost(cost),
      problem,
    ]),
  ];
}
