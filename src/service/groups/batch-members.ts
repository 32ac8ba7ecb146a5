import { existsSync, statSync } from "node:fs";
import { relative, resolve } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import type { BatchRequest, Caller, Submission } from "../../core/protocol/api.ts";
import { readAttachments } from "../../system/attachments.ts";

const MAX_FILES = 100_000;

/** The paths, each once, relative to the folder that the runs work in. */
export function filesOf({ cwd: from }: Caller, { files: names, submission }: BatchRequest): string[] {
  const cwd = resolve(from, submission.cwd ?? ".");
  if (names.length === 0) throw new DeputyError("There are no files. Name them, or pipe a list of them.");
  if (names.length > MAX_FILES) throw new DeputyError(`A batch may have ${MAX_FILES} files. Split the list.`);
  if (submission.task.trim() === "") throw new DeputyError("There is no task. Give it before the files.");
  const paths = names.map((name) => (existsSync(resolve(cwd, name)) ? resolve(cwd, name) : resolve(from, name)));
  const missing = paths.findIndex((path) => !existsSync(path));
  if (missing >= 0) throw new DeputyError(`There is no file ${names[missing]}, so nothing was started.`);
  return [...new Set(paths.map((path) => relative(cwd, path) || "."))];
}

/** One file's run. Its scope is that file, so the writers of a batch work side by side. */
export async function memberFor(
  file: string,
  caller: Caller,
  { submission, rewrite }: BatchRequest,
): Promise<Submission> {
  const { name, ...options } = submission;
  const path = resolve(caller.cwd, options.cwd ?? ".", file);
  const fill = (text: string, value: string): string => text.replaceAll("{}", () => value);
  // The path must stay one word of text, also where the command already has quotes round the braces.
  const quoted = `'${file.replace(/^-/, "./-").replaceAll("'", "'\\''")}'`;
  const isTextOnly = options.tools?.length === 0 && !rewrite && statSync(path).isFile();
  const namesFile = options.task.includes("{}") || rewrite || isTextOnly;
  return {
    ...options,
    task: namesFile ? fill(options.task, file) : `${options.task}\n\nThe file: ${file}`,
    attachments: [
      ...options.attachments,
      ...(isTextOnly ? await readAttachments([path], caller, options.task.length) : []),
    ],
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
