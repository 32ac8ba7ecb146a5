import type { Deputy, Preview } from "../client/index.ts";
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
  const limits = Object.entries(preview.budget).map(([limit, amount]) => `${limit} ${amount}`);
  const rows = [
    ["agent", preview.agent],
    ["model", preview.thinking ? `${preview.model}:${preview.thinking}` : preview.model],
    ["then", preview.fallbacks.join(", ")],
    ["budget", limits.join(", ")],
    ["pool", preview.pool ?? ""],
    ["tools", preview.tools.join(", ") || "none"],
    ["folder", preview.cwd],
    ["may change", preview.files.join(", ")],
    ["worktree", preview.worktree === true ? "a new one" : preview.worktree || ""],
    ...Object.entries(preview.reserved ?? {}).map((pair) => ["reserved", pair.join("=")]),
    ["setup", preview.setup ?? ""],
    ["verify", preview.verify.join("; ")],
    ["candidates", preview.contest?.models.join(", ") ?? ""],
    ["score", preview.contest?.score ?? ""],
    ["judge", preview.contest?.judge ?? ""],
    ["escalate", preview.escalate ?? ""],
    ["remote", preview.remote === true ? "on any node" : preview.remote ? `on a node labelled ${preview.remote}` : ""],
    ["host", preview.ownProcess ? "its own" : "shared"],
  ];
  print(fields(rows));
  const sections = {
    variables: preview.variables.join(" "),
    instructions: preview.instructions,
    prompt: preview.prompt,
  };
  for (const [title, text] of Object.entries(sections)) print(["", paint("dim", title), stripControls(text)]);
}
