import type { Api, Model } from "@earendil-works/pi-ai";
import {
  type ExtensionContext,
  type ExtensionUIContext,
  type ModelRuntime,
  SettingsManager,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import type { ThinkingLevel } from "../core/run/run.ts";
import { compareVersions, NEWEST_TESTED_PI, OLDEST_PI, PI_PACKAGE } from "../core/semver.ts";
import type { UserGuard } from "./session/guards.ts";
import { compactionFor } from "./small-context.ts";

/** What workers share with the Pi that hosts them. */
export interface HostPi {
  agentDir: string;
  /** The trusted folder whose Pi set-up it has loaded. */
  project?: string;
  runtime: ModelRuntime;
  ui: ExtensionUIContext;
  guards: UserGuard[];
  defaultModel: ExtensionContext["model"];
  defaultThinking: ThinkingLevel | undefined;
  /** The user's settings for one session on these models. Nothing written to them reaches the disk. */
  settings(models: Model<Api>[]): SettingsManager;
}

export function incompatiblePi(ability: string): Error {
  return new Error(
    `Pi ${VERSION} does not let Deputy ${ability}. The last Pi that is known to work is ${NEWEST_TESTED_PI}. Update pi-deputy, or run "npm install -g ${PI_PACKAGE}@${NEWEST_TESTED_PI}".`,
  );
}

export function hostPiOf(
  context: ExtensionContext,
  agentDir: string,
  startedIn: string,
  guards: UserGuard[] | undefined,
): HostPi {
  if (compareVersions(VERSION, OLDEST_PI) < 0) {
    throw new Error(`This is Pi ${VERSION}, and Deputy needs ${OLDEST_PI} or newer. Run "pi update".`);
  }
  // `runtime` is private, but it is the only way to reach the providers that extensions add, such as llama.cpp.
  const { runtime } = context.modelRegistry as unknown as { runtime?: ModelRuntime };
  if (!runtime) throw incompatiblePi("use its providers (modelRegistry.runtime)");
  if (!guards) throw incompatiblePi("find the extensions that guard tool calls (ExtensionRunner)");

  const trust = { projectTrusted: context.isProjectTrusted() };
  const saved = SettingsManager.create(startedIn, agentDir, trust);
  // Workers end soon, so cache warming wastes money. Steers should arrive together. Deputy does its own retries.
  const forWorkers = {
    cacheWarming: "off",
    steeringMode: "all",
    retry: { ...saved.getGlobalSettings().retry, enabled: false },
  };
  const global = { ...saved.getGlobalSettings(), ...forWorkers };
  const project = JSON.stringify({ ...saved.getProjectSettings(), ...forWorkers });
  const settings = (models: Model<Api>[]): SettingsManager => {
    const modelOverrides = { ...global.compaction?.modelOverrides };
    for (const model of models) modelOverrides[`${model.provider}/${model.id}`] = compactionFor(model, saved);
    const texts = {
      global: JSON.stringify({ ...global, compaction: { ...global.compaction, modelOverrides } }),
      project,
    };
    return SettingsManager.fromStorage({ withLock: (scope, use) => void use(texts[scope]) }, trust);
  };

  return {
    agentDir,
    project: trust.projectTrusted ? startedIn : undefined,
    runtime,
    ui: context.ui,
    guards,
    defaultModel: context.model,
    defaultThinking: context.thinkingLevel,
    settings,
  };
}
