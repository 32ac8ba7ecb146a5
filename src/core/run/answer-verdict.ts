import { formatList } from "../text/text.ts";
import type { Plan } from "./plan.ts";
import type { Progress } from "./progress.ts";
import { falseClaim, type Report } from "./report.ts";
import { type EndReason, unaskedAmong, type Verdict } from "./run.ts";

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
  { verify, schema, plainPi }: Pick<Plan, "verify" | "schema" | "plainPi">,
): Verdict {
  if (answered.outcome !== "done") return answered;
  const report = schema ? undefined : (progress.report as Report | undefined);
  if (report?.status === "blocked")
    return { outcome: "blocked", endReason: "reported", error: "The worker reports that it is blocked." };
  if (verify.length > 0 && !progress.isVerified)
    return { outcome: "failed", endReason: "verification-failed", error: "The verification did not run." };
  const failure = verdictOnChecks(progress);
  if (failure) return failure;
  if (report && report.status !== "done")
    return { outcome: report.status, endReason: "reported", error: `The worker reports its work as ${report.status}.` };
  if (schema && progress.report === undefined)
    return { outcome: "partial", endReason: "no-report", error: "The worker gave no result that fits the schema." };
  const error = falseClaimIn(progress, { schema, plainPi });
  return error ? { outcome: "partial", endReason: "false-claim", error } : answered;
}

export function falseClaimIn(
  progress: Progress,
  { schema, plainPi }: Pick<Plan, "schema" | "plainPi">,
): string | undefined {
  if (plainPi) return undefined;
  return falseClaim(progress.answers.join("\n\n"), schema ? undefined : (progress.report as Report), progress);
}

/** What the latest verification holds against the work, if anything. */
export function verdictOnChecks({ verification, testChanges }: Progress): Verdict | undefined {
  const failed = (endReason: EndReason, error: string): Verdict => ({ outcome: "failed", endReason, error });
  const failures = verification.filter(({ exitCode }) => exitCode !== 0);
  const { command, exitCode, cannotStart, failsWithoutChange } =
    failures.find((one) => !one.cannotStart) ?? failures[0] ?? {};
  if (cannotStart)
    return failed(
      "check-cannot-start",
      `\`${command}\` cannot start, with or without the change, so the work is unchecked (${cannotStart}).`,
    );
  const otherwise =
    failsWithoutChange === undefined
      ? ""
      : failsWithoutChange
        ? " It also fails without the change."
        : " It passes without the change.";
  if (command) return failed("verification-failed", `\`${command}\` failed with exit status ${exitCode}.${otherwise}`);
  const unasked = unaskedAmong(testChanges).map(({ path }) => path);
  if (unasked.length === 0) return undefined;
  return failed(
    "weakened-tests",
    `The check passes only with changes that the task does not ask for, in ${formatList(unasked)}.`,
  );
}
