import { type ModelRuntime, readStoredCredential } from "@earendil-works/pi-coding-agent";
import { isIncidental, WORKER_VARIABLE } from "../core/variables.ts";
import type { Secret } from "../guard/secrets/secrets.ts";

export function loggedInProviders(runtime: ModelRuntime): string[] {
  return [...new Set(runtime.getAvailableSnapshot().map((model) => model.provider))];
}

function storedKeyOf(provider: string): string {
  const credential = readStoredCredential(provider);
  return (credential?.type === "api_key" && credential.key) || "";
}

/** Whether the key comes from a command such as `!pass show key`, which may read any variable. */
export function logsInByCommand(runtime: ModelRuntime, provider: string): boolean {
  return (
    runtime.getProviderAuthStatus(provider).source === "models_json_command" || storedKeyOf(provider).startsWith("!")
  );
}

/** The variables of the host's environment that a provider's login depends on. */
export function loginVariablesOf(runtime: ModelRuntime, provider: string): string[] {
  const present = Object.keys(process.env).filter((name) => !isIncidental(name) && name !== WORKER_VARIABLE);
  if (logsInByCommand(runtime, provider)) return present;
  const { source, label = "" } = runtime.getProviderAuthStatus(provider);
  // The label names the variables, or at least their namespace, as in "AWS access keys".
  const named = (source === "environment" ? label.match(/\w+/g) : storedKeyOf(provider).match(/(?<=\$\{?)\w+/g)) ?? [];
  return present.filter((variable) => named.some((name) => variable === name || variable.startsWith(`${name}_`)));
}

let known: Promise<Secret[]> | undefined;

/** The keys that the providers get, wherever they come from: a file, a variable, a command or an extension. */
export function providerSecrets(runtime: ModelRuntime): Promise<Secret[]> {
  const keyOf = async (provider: string): Promise<Secret[]> => {
    // Asking for an OAuth token could refresh it. Those are read from auth.json.
    const key = runtime.isUsingOAuth(provider)
      ? undefined
      : (await runtime.getAuth(provider).catch(() => undefined))?.auth.apiKey;
    return key ? [["LOGIN", key]] : [];
  };
  known ??= Promise.all(loggedInProviders(runtime).map(keyOf)).then((all) => all.flat());
  return known;
}
