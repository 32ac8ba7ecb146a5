import type { GuardSettings } from "../core/run/plan.ts";
import type { LoadedConfig } from "./config.ts";

/** Only the user's own config can loosen the sandbox. A project or an agent can only tighten it. */
export function guardSettingsOf(
  { layers }: LoadedConfig,
  closesNetwork: boolean,
): { guard: GuardSettings; warnings: string[] } {
  const userConfig = layers.find((layer) => !layer.project)?.values;
  const sections = layers.flatMap(({ values }) => (typeof values.sandbox === "object" ? [values.sandbox] : []));
  const userSandbox = typeof userConfig?.sandbox === "object" ? userConfig.sandbox : {};
  const lowest = (cap: "memoryMb" | "cpus" | "processes"): number | undefined =>
    sections.flatMap((section) => section[cap] ?? []).sort((a, b) => a - b)[0];

  const warnings = layers.flatMap(({ project, path, values: { sandbox, secrets, cluster, skipGuards } }) => {
    const loosening =
      typeof sandbox === "object" ? (["write", "read", "devices", "gpu"] as const).filter((key) => sandbox[key]) : [];
    const keys = [
      ...(sandbox === "off" ? ["sandbox"] : loosening.map((key) => `sandbox.${key}`)),
      ...(secrets ? ["secrets"] : []),
      ...(skipGuards ? ["skipGuards"] : []),
      ...(cluster ? ["cluster"] : []),
    ];
    return project && keys.length > 0
      ? [`${path}: ignored ${keys.join(", ")}. Only your own deputy.json can loosen the sandbox or name a cluster.`]
      : [];
  });
  const guard = {
    sandbox: userConfig?.sandbox !== "off",
    network: !closesNetwork && sections.every((section) => section.network !== false),
    write: userSandbox.write ?? [],
    read: userSandbox.read ?? [],
    hide: sections.flatMap((section) => section.hide ?? []),
    gpu: userSandbox.gpu ?? false,
    devices: userSandbox.devices ?? [],
    memoryMb: lowest("memoryMb"),
    cpus: lowest("cpus"),
    processes: lowest("processes"),
    pass: userConfig?.secrets?.pass ?? [],
  };
  if (!guard.sandbox && !guard.network) warnings.push('The network cannot be closed while "sandbox" is "off".');
  return { guard, warnings };
}
