import type { GuardSettings } from "../core/run/plan.ts";
import type { LoadedConfig } from "./config.ts";

/** Only the user's own config can open anything. A project or an agent can only close more. */
export function guardSettingsOf(
  { layers }: LoadedConfig,
  closesNetwork: boolean,
): { guard: GuardSettings; warnings: string[] } {
  const users = layers.find((layer) => !layer.project)?.values;
  const sections = layers.flatMap(({ values }) => (typeof values.sandbox === "object" ? [values.sandbox] : []));
  const own = typeof users?.sandbox === "object" ? users.sandbox : {};
  const least = (cap: "memoryMb" | "cpus" | "processes"): number | undefined =>
    sections.flatMap((section) => section[cap] ?? []).sort((a, b) => a - b)[0];

  const warnings = layers.flatMap(({ project, path, values: { sandbox, secrets, cluster } }) => {
    const opening =
      typeof sandbox === "object" ? (["write", "read", "devices", "gpu"] as const).filter((key) => sandbox[key]) : [];
    const keys = [
      ...(sandbox === "off" ? ["sandbox"] : opening.map((key) => `sandbox.${key}`)),
      ...(secrets ? ["secrets"] : []),
      ...(cluster ? ["cluster"] : []),
    ];
    return project && keys.length > 0
      ? [`${path}: ignored ${keys.join(", ")}. Only your own deputy.json can loosen the sandbox or name a cluster.`]
      : [];
  });
  const guard = {
    sandbox: users?.sandbox !== "off",
    network: !closesNetwork && sections.every((section) => section.network !== false),
    write: own.write ?? [],
    read: own.read ?? [],
    hide: sections.flatMap((section) => section.hide ?? []),
    gpu: own.gpu ?? false,
    devices: own.devices ?? [],
    memoryMb: least("memoryMb"),
    cpus: least("cpus"),
    processes: least("processes"),
    pass: users?.secrets?.pass ?? [],
  };
  if (!guard.sandbox && !guard.network) warnings.push('The network cannot be closed while "sandbox" is "off".');
  return { guard, warnings };
}
