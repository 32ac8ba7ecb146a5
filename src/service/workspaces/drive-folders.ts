import { existsSync } from "node:fs";
import { join } from "node:path";

const IN_DRIVE_FOLDER = /^(.*?)\/(feed\.jsonl|summary\.json|session\.jsonl|stop|inbox(?:\/[^/]+)?)$/s;

/**
 * Whether a change is one that `deputy drive` or its controller makes, as a run folder can be inside a writer's checkout.
 * They add files, add to the feed, and take messages out of the inbox. Anything else must stay undoable.
 */
export function isDrivesChange(path: string, { from, to }: { from?: unknown; to?: unknown }): boolean {
  const [, folder, name = ""] = IN_DRIVE_FOLDER.exec(path) ?? [];
  if (folder === undefined || !["feed.jsonl", "inbox"].every((part) => existsSync(join(folder, part)))) return false;
  return !from || (to ? name === "feed.jsonl" : name.startsWith("inbox/"));
}
