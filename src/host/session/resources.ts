import { existsSync } from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import {
  createCodemodeExtension,
  createExtensionRuntime,
  createToolSearchExtension,
  DefaultPackageManager,
  DefaultResourceLoader,
  type Extension,
  type InlineExtension,
  type LoadExtensionsResult,
  loadProjectContextFiles,
  ProjectTrustStore,
  type ResourceLoader,
  type SettingsManager,
} from "@earendil-works/pi-coding-agent";
import { ancestors, isWithin } from "../../core/paths.ts";
import { ALL_INSTALLED, type Plan, selectsAny } from "../../core/run/plan.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { expandHome, projectOf } from "../../system/locations.ts";
import { incompatiblePi } from "../pi.ts";
import { asGuard, extensionNames } from "./guards.ts";
import { mcpFor } from "./mcp.ts";

interface ResourceRequest {
  plan: Plan;
  /** What the worker should know of its sandbox. */
  briefing: string;
  hooks: Extension;
  /** The paths of the user's guards. */
  guards: string[];
  /** The run's folder in the checkout. In a worktree, `plan.cwd` is another. */
  cwd: string;
  /** The trusted folder that the project's Pi settings came from. */
  project?: string;
  agentDir: string;
  settings: SettingsManager;
  warn(text: string): void;
}

interface Prompts {
  system?: string;
  appended: string[];
}

/** A loader serves one session only: its extension runtime is tied to the session that it is given to. */
export async function loadResources(request: ResourceRequest): Promise<ResourceLoader> {
  const { plan, agentDir, hooks, guards } = request;
  if ([plan.extensions, plan.skills, guards].some(selectsAny)) return await discoveringLoader(request);
  const agentsFiles = plan.projectContext ? loadProjectContextFiles({ cwd: plan.cwd, agentDir }) : [];
  return fixedLoader(hooks, promptsOf(request), agentsFiles);
}

/** The user's SYSTEM.md and APPEND_SYSTEM.md speak to the parent, so workers get neither. */
function promptsOf({ plan, briefing }: ResourceRequest): Prompts {
  const replaces = plan.promptMode === "replace" && plan.instructions !== "";
  const appended = [replaces ? "" : plan.instructions, briefing].filter((text) => text !== "");
  return { system: replaces ? plan.instructions : undefined, appended };
}

/** A loader with only Deputy's hooks. Pi's own walks every package and skill folder even when it loads none. */
export function fixedLoader(
  hooks: Extension,
  prompts: Prompts = { appended: [] },
  agentsFiles: ReturnType<typeof loadProjectContextFiles> = [],
): ResourceLoader {
  const extensions = { extensions: [hooks], errors: [], runtime: createExtensionRuntime() };
  return {
    getExtensions: () => extensions,
    getSkills: () => ({ skills: [], diagnostics: [] }),
    getPrompts: () => ({ prompts: [], diagnostics: [] }),
    getThemes: () => ({ themes: [], diagnostics: [] }),
    getAgentsFiles: () => ({ agentsFiles }),
    getSystemPrompt: () => prompts.system,
    getSystemPromptSource: () => undefined,
    getAppendSystemPrompt: () => prompts.appended,
    getAppendSystemPromptSources: () => [],
    extendResources: () => {},
    reload: async () => {},
  };
}

async function discoveringLoader(request: ResourceRequest): Promise<ResourceLoader> {
  const { plan, agentDir, settings, guards, cwd, project, warn } = request;
  const { skills, extensions } = plan;
  const prompts = promptsOf(request);
  const builtIn: InlineExtension[] = Object.entries({
    codemode: createCodemodeExtension,
    "tool-search": createToolSearchExtension,
    mcp: () => mcpFor(plan, warn),
  })
    .filter(([name]) => extensions === "all" || extensions.includes(name))
    .map(([name, create]) => ({ name, factory: create(), replaceable: true }));
  const takesAll = extensions === "all" || extensions.includes(ALL_INSTALLED);
  const named = extensions === "all" ? [] : extensions.filter((name) => !builtIn.some((own) => own.name === name));
  const listed = await extensionPaths(
    named.filter((name) => name !== ALL_INSTALLED),
    request,
  );
  const onlyGuards = takesAll ? [] : guards.filter((path) => !listed.some((own) => isWithin(own, path)));
  const withHooks = (found: LoadExtensionsResult): LoadExtensionsResult => {
    // The host has registered the guards' providers already.
    if (!selectsAny(extensions))
      Object.assign(found.runtime, { pendingProviderRegistrations: [], pendingNativeProviderRegistrations: [] });
    const loaded = found.extensions.map((one) =>
      guards.includes(one.resolvedPath)
        ? asGuard(one, {
            cwd,
            project: project ?? cwd,
            isInherited: !onlyGuards.includes(one.resolvedPath),
            runtime: found.runtime,
          })
        : one,
    );
    return { ...found, extensions: [...loaded, request.hooks] };
  };

  const loader = new DefaultResourceLoader({
    cwd: project ?? plan.cwd,
    agentDir,
    settingsManager: settings,
    noExtensions: !takesAll,
    additionalExtensionPaths: [...listed, ...(takesAll ? guards : onlyGuards)],
    extensionFactories: builtIn,
    extensionsOverride: withHooks,
    noSkills: !selectsAny(skills),
    additionalSkillPaths: [...(skills === "all" ? [] : skills.filter(isAbsolute)), ...innerSkillFolders(request)],
    skillsOverride: (found) => ({
      ...found,
      skills: found.skills.filter((skill) => skills === "all" || skills.some((wanted) => isSkill(skill, wanted))),
    }),
    noPromptTemplates: true,
    noThemes: true,
    noContextFiles: !plan.projectContext,
    systemPromptOverride: () => prompts.system,
    appendSystemPromptOverride: () => prompts.appended,
  });
  // Packages are found from the project's folder, but `pi.exec` and context files belong to the worker's.
  Reflect.set(loader, "cwd", plan.cwd);
  await loader.reload();
  if (loader.getExtensions().extensions.at(-1)?.path !== request.hooks.path)
    throw incompatiblePi("add its hooks to a worker with extensions or skills (extensionsOverride)");

  // An extension may be there to guard the worker, so the run does not go ahead without it.
  const [failure] = loader.getExtensions().errors;
  if (failure) throw new Error(`The extension ${failure.path} did not load: ${failure.error}`);
  for (const wanted of skills === "all" ? [] : skills) {
    if (!loader.getSkills().skills.some((skill) => isSkill(skill, wanted))) warn(`There is no skill "${wanted}".`);
  }
  return loader;
}

/** Pi looks from the folder that has the settings, and would miss the skills between that and the run's own folder. */
function innerSkillFolders({ plan, cwd, project = cwd, agentDir }: ResourceRequest): string[] {
  const inner = ancestors(cwd).filter((folder) => folder !== project && isWithin(project, folder));
  return (selectsAny(plan.skills) ? inner : [])
    .filter(
      (folder) => projectOf(folder) === projectOf(project) && new ProjectTrustStore(agentDir).get(folder) !== false,
    )
    .flatMap((folder) => [".pi", ".agents"].map((name) => join(folder, name, "skills")))
    .filter(existsSync);
}

function isSkill(skill: { name: string; filePath: string }, wanted: string): boolean {
  return [skill.name, skill.filePath, dirname(skill.filePath)].includes(wanted);
}

/** An entry is a path, or the name of an extension or package that the user's Pi has. */
async function extensionPaths(
  wanted: string[],
  { plan, project, agentDir, settings }: ResourceRequest,
): Promise<string[]> {
  if (wanted.length === 0) return [];
  const packages = new DefaultPackageManager({ cwd: project ?? plan.cwd, agentDir, settingsManager: settings });
  const installed = (await packages.resolve(async () => "skip")).extensions.map(({ path, metadata }) => ({
    path,
    names: extensionNames(path, metadata.source),
  }));
  return wanted.flatMap((entry) => {
    const path = expandHome(entry, {});
    if (isAbsolute(path)) return [path];
    const found = installed.filter(({ names }) => names.includes(entry)).map((extension) => extension.path);
    if (found.length > 0) return found;
    const known = installed.flatMap(({ names }) => names);
    throw new Error(`Pi has no extension "${entry}".${didYouMean(entry, known)}`);
  });
}
