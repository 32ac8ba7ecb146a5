import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type ExtensionAPI, getAgentDir } from "@earendil-works/pi-coding-agent";
import { findNodeAtLocation, parseTree } from "jsonc-parser";
import { messageOf } from "../../core/errors.ts";
import { ancestors } from "../../core/paths.ts";
import { oneLine } from "../../core/text/text.ts";
import type { ParentSession } from "../parent-session.ts";

const OWNER_KEYS = [["orchestrator"], ["composition", "strategy"]];

export function registerOwner(pi: ExtensionAPI, parent: ParentSession): void {
  pi.registerFlag("owner", { type: "boolean", description: "Deputy's owner mode: a plan, checkpoints and web tools" });
  pi.on("session_start", async ({ reason }, ctx) => {
    const isFlagged = pi.getFlag("owner") === true;
    if (parent.isOwner || !(isFlagged || configMentionsOwner(ctx.cwd))) return;
    const warn = (text: string): void =>
      ctx.hasUI ? ctx.ui.notify(oneLine(`Deputy: ${text}`), "warning") : console.error(oneLine(`Deputy: ${text}`));
    const setup = await parent.deputy.ownerSetup().catch((error) => warn(`Owner mode is off. ${messageOf(error)}`));
    if (!setup || !(isFlagged || setup.isAskedFor)) return;

    // Other sessions do not pay for loading owner mode.
    const { enableOwnerMode } = await import("./owner-mode.ts");
    await enableOwnerMode(pi, parent, { ctx, setup, isReload: reason === "reload", warn });
  });
}

/** Whether a config file has a key that turns owner mode on. The service decides, but this check avoids starting it. */
function configMentionsOwner(cwd: string): boolean {
  return [getAgentDir(), ...ancestors(cwd).map((folder) => join(folder, ".pi"))]
    .map((folder) => join(folder, "deputy.json"))
    .filter((path) => existsSync(path))
    .flatMap((path) => parseTree(readFileSync(path, "utf8")) ?? [])
    .some((config) => OWNER_KEYS.some((key) => findNodeAtLocation(config, key)));
}
