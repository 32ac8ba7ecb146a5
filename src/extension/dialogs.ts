import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { AskPerson } from "../client/dialogs.ts";
import { stripControls } from "../core/text/text.ts";

/** Shows a worker's dialog as Pi shows its own. The model never sees it. */
export const askInPi =
  (ui: ExtensionUIContext): AskPerson =>
  async ({ method, worker, title, text = "", options = [] }, signal) => {
    const [heading, body] = [stripControls(`For the worker ${worker}: ${title}`), stripControls(text)];
    if (method === "confirm") return await ui.confirm(heading, body, { signal });
    if (method === "input") return await ui.input(heading, body, { signal });
    if (method === "editor") return await ui.editor(heading, body);
    const labels = options.map(stripControls);
    const chosen = await ui.select(heading, labels, { signal });
    return chosen === undefined ? undefined : options[labels.indexOf(chosen)];
  };
