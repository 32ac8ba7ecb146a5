import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { WORKER_VARIABLE } from "../core/variables.ts";
import { registerCards } from "./cards.ts";
import { registerCommands } from "./commands.ts";
import { registerLiveList } from "./live-list.ts";
import { registerOwner } from "./owner/main.ts";
import { ParentSession } from "./parent-session.ts";
import { registerTool } from "./tool.ts";

export default function deputy(pi: ExtensionAPI): void {
  // Hosts load the user's extensions too, and a worker does not delegate.
  if (process.env[WORKER_VARIABLE]) return;
  const parent = new ParentSession(pi);
  registerTool(pi, parent);
  registerCards(pi);
  registerCommands(pi, parent);
  registerLiveList(pi, parent);
  registerOwner(pi, parent);
}
