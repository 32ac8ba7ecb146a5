import { existsSync, statSync } from "node:fs";
import { relative, resolve } from "node:path";
import { DeputyError, isUsageError } from "../core/errors.ts";
import type { BatchSettings } from "../core/protocol/api.ts";
import type { Deputy, RunOptions } from "./deputy.ts";
import { inParallel } from "./in-parallel.ts";

const MAX_FILES = 100_000;
const SUBMITTING_AT_ONCE = 8;

export interface MapOptions extends Omit<RunOptions, "rewrite"> {
  /** `{}` in it stands for the path, as it does in `verify` and `files`. */
  task: string;
  /** The file goes in as text, and comes back whole. Nothing is written until the batch is applied. */
  rewrite?: boolean;
}

export interface Batch {
  name: string;
  /** The ids of its runs. */
  runs: string[];
  /** How many of them were done or going already. */
  earlier: number;
  refused: { file: string; error: string }[];
}

/** The paths, each once, relative to the folder that the runs work in. */
export function filesOf(names: string[], from: string, cwd: string): string[] {
  if (names.length === 0) throw new DeputyError("There are no files. Name them, or pipe a list of them.");
  if (names.length > MAX_FILES) throw new DeputyError(`A batch may have ${MAX_FILES} files. Split the list.`);
  const paths = names.map((name) => (existsSync(resolve(cwd, name)) ? resolve(cwd, name) : resolve(from, name)));
  const missing = paths.findIndex((path) => !existsSync(path));
  if (missing >= 0) throw new DeputyError(`There is no file ${names[missing]}, so nothing was started.`);
  return [...new Set(paths.map((path) => relative(cwd, path) || "."))];
}

/** One file's run. Its scope is that file, so the writers of a batch work side by side. */
export function runFor(file: string, cwd: string, { name, rewrite, ...options }: MapOptions): RunOptions {
  const fill = (text: string, value: string): string => text.replaceAll("{}", () => value);
  // The path must stay one word of text, also where the command already has quotes round the braces.
  const quoted = `'${file.replace(/^-/, "./-").replaceAll("'", "'\\''")}'`;
  const isTextOnly = options.tools?.length === 0 && !rewrite && statSync(resolve(cwd, file)).isFile();
  const namesFile = options.task.includes("{}") || rewrite || isTextOnly;
  return {
    ...options,
    task: namesFile ? fill(options.task, file) : `${options.task}\n\nThe file: ${file}`,
    attach: [...(options.attach ?? []), ...(isTextOnly ? [resolve(cwd, file)] : [])],
    verify: options.verify?.map((command) => fillCommand(command, quoted)),
    files: rewrite ? options.files : [file, ...(options.files ?? []).map((pattern) => fill(pattern, file))],
    rewrite: rewrite ? file : undefined,
  };
}

/** A quote that is open at `{}` is closed for the path, and opened again after it. */
function fillCommand(command: string, quoted: string): string {
  let open = "";
  return command.replace(/\\.|["']|\{\}/gs, (token) => {
    if (token === "{}") return open + quoted + open;
    if (token.length === 1 && [token, ""].includes(open)) open = open ? "" : token;
    return token;
  });
}

export async function startBatch(deputy: Deputy, from: string, names: string[], options: MapOptions): Promise<Batch> {
  const cwd = resolve(from, options.cwd ?? ".");
  const files = filesOf(names, from, cwd);
  if (options.task.trim() === "") throw new DeputyError("There is no task. Give it before the files.");
  const name = options.name ?? `map-${Math.random().toString(36).slice(2, 8)}`;
  const batch: Batch = { name, runs: [], earlier: 0, refused: [] };
  await inParallel(files, SUBMITTING_AT_ONCE, async (file, place) => {
    if (options.signal?.aborted) return;
    const settings: RunOptions & BatchSettings = { ...runFor(file, cwd, options), batch: { name, file } };
    try {
      const { id, existed } = await deputy.start({ ...settings, signal: undefined });
      batch.runs[place] = id;
      if (existed) batch.earlier++;
    } catch (error) {
      if (!isUsageError(error)) throw error;
      batch.refused.push({ file, error: error.message });
    }
  });
  batch.runs = batch.runs.filter(Boolean);
  if (batch.runs.length === 0) throw new DeputyError(batch.refused[0]?.error ?? "Interrupted.");
  return batch;
}
