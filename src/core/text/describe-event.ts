import { describeToolCall, type RunEvent, TASK_MESSAGE } from "../run/events.ts";
import { describeMember, describeTestChange } from "./describe-run.ts";
import { formatDuration } from "./duration.ts";
import { oneLine, plural } from "./text.ts";

const OUTPUT_LINES = 5;
const COPIES = {
  restored: " (with the weakened tests put back)",
  unchanged: " (without the change)",
  scored: " (for the score)",
};
const DOUBTS = {
  "weakened-tests": "the worker is told that the check passes only with weakened tests",
  "false-claim": "the worker is told that its last run of the tests failed",
};

/** Returns undefined for an event that is not worth showing. `isFull` leaves commands and their output uncut. */
export function eventText(event: RunEvent, isFull = false): [label: string, text: string] | undefined {
  switch (event.type) {
    case "queued":
      return ["queued", `attempt ${event.attempt} (${event.cause})`];
    case "started":
      return ["started", `on ${event.model}${event.node ? `, at ${event.node}` : ""}`];
    case "message":
      return ["caller", event.text];
    case "delivered":
      return event.message === TASK_MESSAGE ? undefined : ["read", "the worker has the caller's message"];
    case "wrap":
      return ["wrap", "the worker is told to wrap up"];
    case "cancel":
      return ["cancel", "the run is cancelled"];
    case "applied":
      return ["applied", "its changes are in the checkout"];
    case "undone":
      return ["undone", "its changes were taken out of the checkout"];
    case "reply":
      if (event.stop === "error") return ["error", [event.text, event.error].filter(Boolean).join("\n")];
      return event.text.trim() === "" ? undefined : [event.stop === "answer" ? "answer" : "says", event.text];
    case "tool_start":
      return [
        "tool",
        isFull && typeof event.args.command === "string"
          ? `$ ${event.args.command}`
          : describeToolCall(event.tool, event.args),
      ];
    case "tool_end": {
      const lines = event.output.trimEnd().split("\n");
      const outputLines = isFull ? Infinity : OUTPUT_LINES;
      return [
        event.isError ? "failed" : "result",
        [...lines.slice(0, outputLines), ...(lines.length > outputLines ? ["…"] : [])].join("\n"),
      ];
    }
    case "retry":
      return ["retry", `${event.cause}, after ${formatDuration(event.delayMs)}: ${oneLine(event.error, 200)}`];
    case "left":
      return [
        "left",
        `${event.model}${event.to ? ` for ${event.to}` : ""} (${event.cause}): ${oneLine(event.error, 200)}`,
      ];
    case "waited":
      return event.ms < 1000 ? undefined : ["waited", formatDuration(event.ms)];
    case "clock":
      return [
        "clock",
        `${event.ms > 0 ? "the machine slept, or its clock went forward, for" : "the clock went back"} ${formatDuration(Math.abs(event.ms))}`,
      ];
    case "question":
      return event.text ? ["asks", event.text] : undefined;
    case "scored":
      return ["score", [event.score.value ?? "none", event.score.note ?? []].flat().join(": ")];
    case "member-ended":
      return ["result", describeMember(event.result)];
    case "won":
      return ["winner", `${event.label}. ${event.why}`];
    case "script":
      return ["script", event.script.file ?? event.script.name];
    case "script-started":
      return event.dropped.length > 0
        ? ["script", `${plural(event.dropped.length, "step")} cannot be reused`]
        : undefined;
    case "step-started":
      return ["step", `${event.label}: started as ${event.run}`];
    case "step-ended":
      return ["step", [event.label, event.isReused ? "reused" : event.outcome, event.error ?? []].flat().join(": ")];
    case "call-ended":
      return ["call", [event.summary, event.error ?? []].flat().join(": ")];
    case "phase":
    case "log":
      return [event.type, event.text];
    case "report":
      return ["report", event.text];
    case "verifying":
      return ["verify", event.command + (event.copy ? COPIES[event.copy] : "")];
    case "tests-changed":
      return ["tests", event.testChanges.map(describeTestChange).join("\n") || "no existing test is changed"];
    case "verified":
      return [
        "verified",
        event.results.map(({ command, exitCode }) => `exit status ${exitCode}: ${command}`).join("\n"),
      ];
    case "mend":
      return ["mend", event.doubt ? DOUBTS[event.doubt] : "the worker is shown what failed"];
    case "spent":
      return undefined;
    case "compaction":
      return ["compact", event.error ?? "the conversation was summarised"];
    case "dialog":
      return ["dialog", `${event.isAnswered ? "a person answered" : "declined"} ${event.method}: ${event.title}`];
    case "warning":
      return ["warning", event.text];
    case "ended":
      return ["ended", `${event.outcome} (${event.endReason})${event.error ? `: ${event.error}` : ""}`];
  }
}
