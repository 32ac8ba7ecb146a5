import type { SessionManager, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { AttemptSpec } from "../../core/protocol/host.ts";
import type { AskWorkspace } from "../../core/protocol/workspace.ts";
import { Guard } from "../../guard/guard.ts";
import { hasUnsavedCopies } from "../../guard/secrets/masked-files.ts";
import { providerSecrets } from "../logins.ts";
import type { HostPi } from "../pi.ts";
import { maskerOf } from "./masks.ts";

/** An attempt's guard. It first saves what a crash has left in the masked copies of secret files. */
export async function openGuard(
  pi: HostPi,
  { plan, run, paths, env, given, prompt, maskKey }: AttemptSpec,
  settings: SettingsManager,
  session: SessionManager,
  workspace: AskWorkspace,
  warn: (text: string) => void,
): Promise<Guard> {
  const { inputs = [], earlier = [] } = prompt ?? {};
  const hasNothingToMask = plan.access === "none" && inputs.length + earlier.length === 0;
  const guard = new Guard({
    ...{ run, paths, settings: plan.guard, workspace, env, given, warn },
    secrets: hasNothingToMask ? [] : await providerSecrets(pi.runtime),
    masker: maskerOf(session, maskKey),
    shell: settings.getShellPath(),
    commandPrefix: settings.getShellCommandPrefix(),
  });
  if (hasUnsavedCopies(paths)) await guard.shellView("command").finally(guard.beginWork());
  return guard;
}
