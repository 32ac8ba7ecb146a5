import { isComplete, type Landing } from "../core/protocol/landing.ts";
import { describeHeldBack } from "../core/text/describe-landing.ts";
import { formatList, oneLine } from "../core/text/text.ts";
import { EXIT, type JsonFlag, note, print, printJson } from "./output.ts";

/** The changed files go to stdout, all else to stderr, and the exit status says whether anything was held back. */
export function printLanding(landing: Landing, direction: "apply" | "undo", { json }: JsonFlag): void {
  const { changed, notes, verification = [], commits = [] } = landing;
  if (!isComplete(landing)) process.exitCode = EXIT.notDone;
  if (json) {
    printJson(landing);
    return;
  }
  const lines = new Set(changed.map(({ path, status }) => `${status.padEnd(8)} ${oneLine(path)}`));
  print([...lines]);
  if (verification.length > 0) note(`passed: ${formatList(verification.map(({ command }) => command))}`, "green");
  for (const { run, commit } of commits) if (commit) note(`committed: ${run} as ${commit.slice(0, 7)}`);
  for (const text of describeHeldBack(landing, (option) => `--${option}`))
    for (const line of text.split("\n")) note(line, "red");
  if (changed.length === 0 && !isComplete(landing)) note("Nothing was changed.", "red");
  else if (changed.length + commits.length === 0 && !notes) note(`There is nothing to ${direction}.`);
  for (const text of notes ?? []) note(text);
}
