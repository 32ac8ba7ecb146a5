import { InvalidArgumentError, Option } from "commander";
import { parseDuration } from "../core/duration.ts";
import { THINKING_LEVELS } from "../core/run.ts";
import type { Variables } from "../core/variables.ts";

export const jsonOption = (): Option => new Option("--json", "print JSON");

export const timeoutOption = (): Option =>
  new Option("--timeout <duration>", "stop waiting after 30s, 10m, …; the run goes on").argParser(parseDuration);

export const modelOption = (): Option =>
  new Option("--model <id>", "a model as Pi takes it, or an alias, with an optional :thinking");

export const thinkingOption = (): Option =>
  new Option("--thinking <level>", "how hard the model thinks").choices(THINKING_LEVELS);

export const backgroundOption = (): Option =>
  new Option("--bg", "print the run's id and do not wait").conflicts("timeout");

export const envOption = (): Option =>
  new Option("--env <K=V>", "a variable for the worker's shell; repeatable").argParser(
    (pair, before: Variables = {}) => {
      const [, name, value = ""] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
      if (name === undefined) throw new InvalidArgumentError("Write it as NAME=value.");
      return { ...before, [name]: value };
    },
  );

export function repeated(value: string, before: string[] = []): string[] {
  return [...before, value];
}
