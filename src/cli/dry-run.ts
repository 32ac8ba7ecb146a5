import type { Deputy, Preview } from "../client/index.ts";
import { previewRows } from "../core/text/describe-setup.ts";
import { stripControls } from "../core/text/text.ts";
import { fields, paint, print, printJson, warn } from "./output.ts";

/** A preview needs the service to resolve the model. A service that was started only for this is stopped again. */
export async function dryRun(
  deputy: Deputy,
  getPreview: () => Promise<Preview>,
  json: boolean | undefined,
): Promise<void> {
  const { pid } = await deputy.serviceStatus();
  const preview = await getPreview().finally(async () => {
    if (pid === null) await deputy.stopService({ onlyIfIdle: true });
  });
  if (json) printJson(preview);
  else printPreview(preview);
}

function printPreview(preview: Preview): void {
  warn(preview.warnings);
  print(fields(previewRows(preview)));
  const sections = {
    variables: preview.variables.join(" "),
    instructions: preview.instructions,
    prompt: preview.prompt,
  };
  for (const [title, text] of Object.entries(sections)) print(["", paint("dim", title), stripControls(text)]);
}
