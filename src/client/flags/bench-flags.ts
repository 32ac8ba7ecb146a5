import type { Command } from "commander";
import { parseDuration } from "../../core/text/duration.ts";
import type { BenchOptions } from "../bench.ts";
import { parseAmount, repeated } from "./options.ts";

export interface BenchFlags {
  models?: string[];
  concurrency?: number;
  timeout?: number;
  json?: boolean;
}

export function withBenchOptions(command: Command): Command {
  return command
    .option("--models <a,b>", "these models or aliases instead; repeatable", repeated)
    .option("--concurrency <n>", "models at once (default: 4)", parseAmount)
    .option("--timeout <duration>", "for each task (default: 2m)", parseDuration);
}

export function benchOptionsOf(prompt: string | undefined, { models, concurrency, timeout }: BenchFlags): BenchOptions {
  return {
    prompt,
    models: models?.flatMap((list) => list.split(",")).filter((model) => model.trim() !== ""),
    concurrency,
    timeoutMs: timeout,
  };
}
