import type { Progress } from "./progress.ts";
import type { EndReason, Verdict } from "./run.ts";

/** The verdict on a worker that stopped by itself. It is `done` only if its last word was a whole answer. */
export function judge(progress: Progress, wrapped: boolean): Verdict {
  const reply = progress.lastReply;
  if (!reply) return unfinished(progress, "prompt-rejected", "Pi ended the turn without asking the model.");
  if (reply.stop === "error" || reply.stop === "aborted") {
    return unfinished(progress, "model-error", reply.error ?? "The model request failed.");
  }
  if (reply.stop === "length" || progress.cutOff) {
    const error = "The reply was cut off at the model's length limit.";
    const said = progress.answers.length + progress.remarks.length > 0;
    return { outcome: said ? "partial" : "failed", endReason: "cut-off", error };
  }
  if (reply.stop === "tools" || reply.empty) {
    return unfinished(progress, "empty-reply", "The worker ended without an answer.");
  }
  return { outcome: "done", endReason: wrapped ? "wrapped" : "idle" };
}

/** An earlier answer still stands when the reply to a later steer goes wrong, which makes the run `partial`. */
export function unfinished(progress: Progress, endReason: EndReason, error: string): Verdict {
  return { outcome: progress.answers.length > 0 ? "partial" : "failed", endReason, error };
}
