import type { Change, Verification } from "./run.ts";

export const REPORT_TOOL = "subagent_report";
export const ASK_TOOL = "ask_caller";
export const REPORT_STATUSES = ["done", "partial", "blocked", "failed"] as const;

/** What a worker claims, when a packet or its agent asks for a report. */
export interface Report {
  status: (typeof REPORT_STATUSES)[number];
  summary: string;
  evidence?: string[];
  artifacts?: { read?: string[]; created?: string[]; modified?: string[]; deleted?: string[] };
  verification?: { command: string; outcome: "passed" | "failed" | "not-run" }[];
  risks?: string[];
  followUp?: string[];
  /** The worker gave no valid report, so Deputy made this one from the evidence. */
  incomplete?: true;
  /** The worker's last try at a report, as it was. */
  raw?: unknown;
}

export interface Evidence {
  /** Undefined where changes could not be tracked. */
  changed: Change[] | undefined;
  verification: Verification[];
  /** The worker's latest commands, oldest first. */
  commands: { command: string; failed: boolean }[];
}

export function reportFromEvidence(status: Report["status"], text: string, evidence: Evidence, raw: unknown): Report {
  const paths = (wanted: Change["status"]): string[] =>
    (evidence.changed ?? []).filter((change) => change.status === wanted).map(({ path }) => path);
  return {
    status,
    summary: text,
    artifacts: { created: paths("added"), modified: paths("modified"), deleted: paths("deleted") },
    verification: evidence.verification.map(({ command, exitCode }) => ({
      command,
      outcome: exitCode === 0 ? "passed" : "failed",
    })),
    incomplete: true,
    raw,
  };
}

const SAYS_PASSING =
  /(?<!\b(?:not|no|until|if|once|when|some|other) )\b(?:tests?|checks?|suite|specs?)(?: (?:all|now|are|is|still))* (?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b/i;
const RUNS_TESTS =
  /(?:^|&& |; )(?:(?:npm|pnpm|yarn|bun|cargo|go|make|mvn|dotnet|deno)(?: run)? test|(?:npx |python3? -m )?(?:pytest|vitest|jest|rspec|phpunit|unittest)|node --test)\b/;

/** The claims that the evidence contradicts. `folders` are what the report's absolute paths start with. */
export function contradictions(
  text: string,
  report: Report | undefined,
  evidence: Evidence,
  folders: string[],
): string[] {
  const { changed, verification, commands } = evidence;
  const found: string[] = [];
  const failing = verification.find(({ exitCode }) => exitCode !== 0)?.command;
  const lastTest = commands.findLast(({ command }) => RUNS_TESTS.test(command));
  const failed = failing ?? (verification.length === 0 && lastTest?.failed ? lastTest.command : undefined);
  if (failed && SAYS_PASSING.test(text)) found.push(`The worker says that the tests pass, but \`${failed}\` failed.`);
  else if (failing && report?.status === "done")
    found.push(`The worker reports the task as done, but \`${failing}\` failed.`);

  for (const claim of report?.verification?.filter(({ outcome }) => outcome === "passed") ?? []) {
    const checked = verification.find(({ command }) => command === claim.command);
    const ran = commands.findLast(({ command }) => command.includes(claim.command));
    const fact = (checked ? checked.exitCode !== 0 : ran?.failed)
      ? "it failed"
      : checked || ran
        ? undefined
        : "it was not seen to run";
    if (fact) found.push(`The report says that \`${claim.command}\` passed, but ${fact}.`);
  }

  if (!report?.artifacts || !changed) return found;
  const { created = [], modified = [], deleted = [] } = report.artifacts;
  const claimed = [...created, ...modified, ...deleted].map((path) =>
    folders.reduce((rest, folder) => rest.replace(`${folder}/`, ""), path).replace(/^\.\//, ""),
  );
  const real = new Set(changed.map(({ path }) => path));
  const list = (paths: string[]): string => `${paths.slice(0, 10).join(", ")}${paths.length > 10 ? ", …" : ""}`;
  const invented = claimed.filter((path) => !real.has(path));
  const concealed = [...real].filter((path) => !claimed.includes(path));
  if (invented.length > 0) found.push(`The report lists changes that git does not show: ${list(invented)}.`);
  if (concealed.length > 0) found.push(`The report leaves out changes that git shows: ${list(concealed)}.`);
  return found;
}
