import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { AskPerson } from "../client/dialogs.ts";
import { stripControls } from "../core/text/text.ts";

const DECLINE = "Decline to answer";
const TYPING_PAUSE_MS = 2000;

/**
 * Shows a worker's dialog, which the model never sees. It comes unannounced, so its first choice is a refusal, and a key
 * that was meant for something else approves nothing.
 */
export const askInPi =
  (ui: ExtensionUIContext): AskPerson =>
  async ({ method, worker, title, text = "", options = [] }, signal) => {
    const [heading, body] = [stripControls(`For the worker ${worker}: ${title}`), stripControls(text)];
    await untilTypingStops(ui, signal);
    if (method === "confirm") return (await select(ui, `${heading}\n${body}`, ["No", "Yes"], signal)) === "Yes";
    if (method === "input") return await ui.input(heading, body, { signal });
    if (method === "editor") return await ui.editor(heading, body);
    const labels = options.map(stripControls);
    const chosen = await select(ui, heading, [DECLINE, ...labels], signal);
    return chosen === undefined ? undefined : options[labels.indexOf(chosen)];
  };

/** Pi's list also moves on `j` and `k`, which any sentence may hold. */
function select(
  ui: ExtensionUIContext,
  title: string,
  options: string[],
  signal: AbortSignal,
): Promise<string | undefined> {
  const stopListening = ui.onTerminalInput((key) => ({ consume: key === "j" || key === "k" }));
  return ui.select(title, options, { signal }).finally(stopListening);
}

async function untilTypingStops(ui: ExtensionUIContext, signal: AbortSignal): Promise<void> {
  for (let typed = ""; typed !== ui.getEditorText(); await sleep(TYPING_PAUSE_MS, undefined, { signal }))
    typed = ui.getEditorText();
}
