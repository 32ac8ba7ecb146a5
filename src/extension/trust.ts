import { realpathSync } from "node:fs";
import { type ExtensionContext, hasTrustRequiringProjectResources, parseArgs } from "@earendil-works/pi-coding-agent";

/**
 * The decision on the project that this Pi has been given, if any. Pi also calls a project trusted when it has nothing that
 * Pi would load, and that must not let its agent files and config in.
 */
export function sessionTrustOf(ctx: ExtensionContext): boolean | undefined {
  const wasAsked = ctx.isProjectTrusted() && hasTrustRequiringProjectResources(ctx.cwd);
  return parseArgs(process.argv.slice(2)).projectTrustOverride ?? (wasAsked || undefined);
}

/** Pi's shell commands get its environment, so a `deputy` that is run there follows the same decision. */
export function passTrustToShell(ctx: ExtensionContext): void {
  const isTrusted = sessionTrustOf(ctx);
  if (isTrusted === undefined) delete process.env.DEPUTY_TRUST;
  else process.env.DEPUTY_TRUST = `${isTrusted ? "yes" : "no"}:${realpathSync.native(ctx.cwd)}`;
}
