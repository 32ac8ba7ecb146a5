import {
  DefaultPackageManager,
  DefaultResourceLoader,
  type Extension,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";

/**
 * Loads the extensions of the trusted folders around the one that Pi started in, to find their guards. Pi itself reads
 * only one folder's set-up.
 */
export async function loadOuterExtensions(folders: string[], agentDir: string): Promise<Extension[]> {
  const extensions: Extension[] = [];
  const before = process.cwd();
  for (const cwd of folders) {
    const settingsManager = SettingsManager.create(cwd, agentDir, { projectTrusted: true });
    const found = await new DefaultPackageManager({ cwd, agentDir, settingsManager }).resolve(async () => "skip");
    const own = found.extensions.filter(({ enabled, metadata }) => enabled && metadata.scope === "project");
    process.chdir(cwd);
    const paths = own.map(({ path }) => path);
    const loaded = await loadOnly(paths, cwd, agentDir).finally(() => process.chdir(before));
    extensions.push(...loaded);
  }
  if (extensions.length > 0) allowConflictsOf(extensions);
  return extensions;
}

export async function loadOnly(paths: string[], cwd: string, agentDir: string): Promise<Extension[]> {
  const bare = { cwd, agentDir, settingsManager: SettingsManager.inMemory(), noExtensions: true, noSkills: true };
  const loader = new DefaultResourceLoader({ ...bare, additionalExtensionPaths: paths });
  await loader.reload();
  const { extensions, errors } = loader.getExtensions();
  if (errors[0]) throw new Error(`The extension ${errors[0].path} did not load: ${errors[0].error}`);
  return extensions;
}

/** Pi refuses two extensions with the same tool or flag, but a checkout has copies of those of a git worktree inside it. */
function allowConflictsOf(outer: Extension[]): void {
  const { prototype } = DefaultResourceLoader;
  const detect = Reflect.get(prototype, "detectExtensionConflicts");
  const counts = ({ resolvedPath }: Extension): boolean => !outer.some((one) => one.resolvedPath === resolvedPath);
  Reflect.set(prototype, "detectExtensionConflicts", function (this: DefaultResourceLoader, extensions: Extension[]) {
    return detect.call(this, extensions.filter(counts));
  });
}
