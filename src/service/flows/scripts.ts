import type { ConfigPaths } from "../../config/config-paths.ts";
import { type FlowFile, findFlowFiles, flowPathOf } from "../../config/flow-files.ts";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { FlowListing } from "../../core/protocol/setup.ts";
import type { FlowMeta } from "../../core/run/flow.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { oneLine } from "../../core/text/text.ts";
import { readSmallFile } from "../../system/files.ts";
import { evaluateMetas } from "./isolate.ts";

const MAX_SCRIPT_CHARS = 2 ** 20;
const SPACE_OR_COMMENT = /\s+|\/\/.*|\/\*[\s\S]*?\*\//y;
const META = /(?<=(?:^|\*\/)[^\S\n]*)export(\s+const\s+meta\s*=)/gm;

export type Script = FlowMeta & { source: string; file?: string };

/** The source with the declaration of `meta` replaced, and each line where it was. Undefined if it has none. */
function replaceMeta(source: string, replace: (declaration: string) => string): string | undefined {
  const text = source.replace(/^\ufeff?#!/, "//");
  // A comment at the top may quote the declaration.
  META.lastIndex = 0;
  SPACE_OR_COMMENT.lastIndex = 0;
  while (SPACE_OR_COMMENT.test(text)) META.lastIndex = SPACE_OR_COMMENT.lastIndex;
  const found = META.exec(text);
  if (!found) return undefined;
  return text.slice(0, found.index) + replace(found[1] ?? "") + text.slice(found.index + found[0].length);
}

/** The script as the body of an async function. */
export const bodyOf = (source: string): string => replaceMeta(source, (declaration) => declaration) ?? source;

/** A body that has the same syntax errors, and returns `meta` before anything else runs. */
const metaBodyOf = (source: string): string =>
  replaceMeta(source, (declaration) => `return 0,${declaration.replace(/[^\n]/g, "")}`) ?? `return;${source}`;

/** Adds the rule of the dialect that an error comes from, where the engine's words do not say it. */
function explain(error: string, source: string): string {
  const line = source.split("\n")[Number(/^line (\d+): SyntaxError/.exec(error)?.[1]) - 1] ?? "";
  if (/^\s*(import|export)\b(?!\s+const\s+meta\b)/.test(line))
    return `${error}. A script cannot import, and exports only its meta.`;
  return error.replace(/ReferenceError: .*/, "$&. The script must open with its meta, as a plain literal.");
}

/** Reads each script's `meta`, or says what is wrong with it. */
async function inspect(scripts: { source: string; name: string }[]): Promise<(FlowMeta & { error?: string })[]> {
  const results = await evaluateMetas(scripts.map(({ source }) => metaBodyOf(source)));
  return results.map(({ meta, error }, place) => {
    const { name = scripts[place]?.name, description = "", phases } = Object(meta);
    const titles = Array.isArray(phases)
      ? phases.map((phase) => oneLine(String(Object(phase).title ?? phase), 80))
      : [];
    return {
      name: oneLine(String(name), 80),
      description: oneLine(String(description), 300),
      phases: [...new Set(titles)],
      error: error && explain(error, scripts[place]?.source ?? ""),
    };
  });
}

/** Reading a script starts a thread, and a flow may call the same inner flow for each of its items. */
let lastRead: { source: string; name: string; metas: ReturnType<typeof inspect> } | undefined;

/** Refuses a script with a syntax error. */
export async function parseScript(source: string, file?: string, name = "flow"): Promise<Script> {
  if (source.trim() === "") throw new DeputyError(`${file ?? "The script"} is empty.`);
  if (source.length > MAX_SCRIPT_CHARS) throw new DeputyError("The script is above the limit of 1 MB.");
  if (lastRead?.source !== source || lastRead.name !== name)
    lastRead = { source, name, metas: inspect([{ source, name }]) };
  const [{ error, ...meta }] = (await lastRead.metas) as [FlowMeta & { error?: string }];
  // The cause may have been a busy machine.
  if (error) lastRead = undefined;
  if (error) throw new DeputyError(`${file ?? "The script"}${error.startsWith("line") ? "," : ":"} ${error}`);
  return { ...meta, source, file };
}

/** The saved flows, each under its file's name. A file without `meta` is some other script, and is left out. */
export async function listFlows(paths: ConfigPaths): Promise<{ flows: FlowListing[]; warnings: string[] }> {
  const { files, untrusted: warnings } = findFlowFiles(paths);
  const byName = new Map<string, FlowFile & { source: string }>();
  for (const found of files)
    try {
      const source = readSmallFile(found.file) ?? "";
      const key = found.name.toLowerCase();
      if (!byName.has(key) && replaceMeta(source, String)) byName.set(key, { ...found, source });
    } catch (error) {
      warnings.push(messageOf(error));
    }
  const scripts = [...byName.values()];
  const metas = await inspect(scripts);
  const flows = scripts.map(({ name, file, scope }, place): FlowListing => {
    const { name: title = name, description = "", error } = metas[place] ?? {};
    return { name, title, description, scope, file, error };
  });
  return { flows, warnings };
}

/**
 * Finds a script by its path from `cwd`, by its file's name, or by the name in its `meta`. With `needsMeta` no other kind
 * of file can be read, which matters when a script or a model chooses the path.
 */
export async function loadScript(
  paths: ConfigPaths,
  reference: string,
  cwd: string,
  needsMeta: boolean,
): Promise<Script> {
  const file = flowPathOf(reference, cwd, paths.home) ?? (await findSaved(paths, reference));
  const source = readSmallFile(file);
  if (source === undefined) throw new DeputyError(`There is no file ${file}.`);
  if (needsMeta && !replaceMeta(source, String))
    throw new DeputyError(`${file} is not a flow: it does not have "export const meta".`);
  return await parseScript(source, file, reference.replace(/^.*\/|\.m?js$/gi, ""));
}

async function findSaved(paths: ConfigPaths, name: string): Promise<string> {
  const matches = (other: string): boolean => other.toLowerCase() === name.toLowerCase();
  const { files, untrusted } = findFlowFiles(paths);
  const byFile = files.find((one) => matches(one.name));
  // A built-in flow must not silently stand in for the project's own flow of that name.
  const isShadowed = byFile?.scope !== "project" && untrusted.length > 0 && isInUntrustedProject(paths, matches);
  if (byFile && byFile.scope !== "built-in" && !isShadowed) return byFile.file;
  const { flows } = await listFlows(paths);
  const found = isShadowed ? undefined : flows.find((one) => matches(one.title) || matches(one.name));
  if (found) return found.file;
  const names = flows.map((one) => one.name).filter((other) => !matches(other));
  const hint = didYouMean(name, names) || ' "deputy flow" lists them.';
  throw new DeputyError([`There is no flow "${name}".${isShadowed ? "" : hint}`, ...untrusted].join(" "));
}

function isInUntrustedProject(paths: ConfigPaths, matches: (name: string) => boolean): boolean {
  const projectFolders = paths.projectFolders.map(({ folder }) => ({ folder, trusted: () => true }));
  return findFlowFiles({ ...paths, projectFolders }).files.some((one) => one.scope === "project" && matches(one.name));
}
