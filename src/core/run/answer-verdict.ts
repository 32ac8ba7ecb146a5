import { formatList } from "../text/text.ts";
import type { Plan } from "./plan.ts";
import type { Progress } from "./progress.ts";
import type { Report } from "./report.ts";
import type { EndReason, Verdict, Verification } from "./run.ts";

/** The verdict on a worker that stopped by itself. It is `done` only if its last word was a whole answer. */
export function verdictOnReply(progress: Progress, wrapped: boolean): Verdict {
  const reply = progress.lastReply;
  if (!reply) return unfinishedVerdict(progress, "prompt-rejected", "Pi ended the turn without asking the model.");
  if (reply.stop === "error" || reply.stop === "aborted") {
    return unfinishedVerdict(progress, "model-error", reply.error ?? "The model request failed.");
  }
  if (reply.stop === "length" || progress.cutOff) {
    const error = "The reply was cut off at the model's length limit.";
    const said = progress.answers.length + progress.remarks.length > 0;
    return { outcome: said ? "partial" : "failed", endReason: "cut-off", error };
  }
  if (reply.stop === "written-call")
    return unfinishedVerdict(progress, "written-call", "The model wrote a tool call as text instead of making it.");
  if (reply.stop === "tools" || reply.empty) {
    return unfinishedVerdict(progress, "empty-reply", "The worker ended without an answer.");
  }
  return { outcome: "done", endReason: wrapped ? "wrapped" : "idle" };
}

/** An earlier answer still stands when the reply to a later steer goes wrong, which makes the run `partial`. */
export function unfinishedVerdict(progress: Progress, endReason: EndReason, error: string): Verdict {
  return { outcome: progress.answers.length > 0 ? "partial" : "failed", endReason, error };
}

/** The verdict on a whole answer, once it is held against the evidence and against what was asked for. */
export function verdictOnEvidence(
  answered: Verdict,
  progress: Progress,
  { verify, schema }: Pick<Plan, "verify" | "schema">,
): Verdict {
  if (answered.outcome !== "done") return answered;
  const report = schema ? undefined : (progress.report as Report | undefined);
  const failing = progress.verification.find(({ exitCode }) => exitCode !== 0);
  if (report?.status === "blocked")
    return { outcome: "blocked", endReason: "reported", error: "The worker reports that it is blocked." };
  if (verify.length > 0 && (failing || !progress.isVerified)) {
    const error = failing
      ? `\`${failing.command}\` failed with exit status ${failing.exitCode}.`
      : "The verification did not run.";
    return { outcome: "failed", endReason: "verification-failed", error };
  }
  if (report && report.status !== "done")
    return { outcome: report.status, endReason: "reported", error: `The worker reports its work as ${report.status}.` };
  if (schema && progress.report === undefined)
    return { outcome: "partial", endReason: "no-report", error: "The worker gave no result that fits the schema." };
  return answered;
}

/** What a worker is told when the verification fails. */
export function describeFailures(results: Verification[], dropped: string[] = []): string {
  const failures = results
    .filter(({ exitCode }) => exitCode !== 0)
    .map(({ command, exitCode, tail }) => `$ ${command}\n${tail.trimEnd()}\n(exit status ${exitCode})`);
  if (dropped.length > 0)
    failures.push(`It ran without the changes that are not yours to make: ${formatList(dropped)}`);
  return `The work was checked, and the check failed:\n\n${failures.join("\n\n")}\n\nMend the cause without weakening the check. Then give your whole result again.`;
}
