import { saysTestsPass } from "../checks/claims.ts";
import { isProse } from "../checks/prose.ts";
import { runsTests, testCommandsIn } from "../checks/test-runs.ts";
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
  /** Set if its own last run of the tests failed. */
  failedTests?: { command: string };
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

/** The worker's claim that the tests pass, if its own last run of them failed and no check has run them since. */
export function falseClaim(
  text: string,
  report: Report | undefined,
  { failedTests, verification }: Omit<Evidence, "changed">,
): string | undefined {
  const isConfirmed = verification.some(
    ({ command, exitCode }) => exitCode === 0 && testCommandsIn(command).length > 0,
  );
  if (!failedTests || isConfirmed) return undefined;
  const listed = report?.verification?.filter(
    ({ command }) => failedTests.command.includes(command) || command.includes(failedTests.command),
  );
  const claims = listed?.length ? listed.at(-1)?.outcome === "passed" : saysTestsPass(text);
  return claims ? saysButFailed(failedTests.command) : undefined;
}

const saysButFailed = (command: string): string => `The worker says that the tests pass, but \`${command}\` failed.`;

/** The claims that the evidence contradicts. `folders` are what the report's absolute paths start with. */
export function contradictions(
  text: string,
  report: Report | undefined,
  evidence: Evidence,
  folders: string[],
): string[] {
  const { changed, verification, commands } = evidence;
  const failing = verification.find(({ exitCode, cannotStart }) => exitCode !== 0 && !cannotStart)?.command;
  const untrue = failing && saysTestsPass(text) ? saysButFailed(failing) : falseClaim(text, report, evidence);
  const found = untrue ? [untrue] : [];
  if (!untrue && failing && report?.status === "done")
    found.push(`The worker reports the task as done, but \`${failing}\` failed.`);

  for (const claim of report?.verification?.filter(({ outcome }) => outcome === "passed") ?? []) {
    const checked = verification.find(({ command }) => command === claim.command);
    const ran = commands.findLast(({ command }) => command.includes(claim.command));
    const hasFailed = checked ? checked.exitCode !== 0 : ran?.failed && !runsTests(claim.command);
    const fact = hasFailed ? "it failed" : !checked && !ran && !isProse(claim.command) && "it was not seen to run";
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
