import { formatDuration } from "../core/duration.ts";
import { describeToolCall, type RunEvent, TASK_MESSAGE } from "../core/events.ts";
import { type Change, labelOf, type Outcome, type Run, type RunProcess } from "../core/run.ts";
import { inert, oneLine, plural } from "../core/text.ts";
import { type Colour, fields, paint, table } from "./output.ts";

const MAX_CHANGES_SHOWN = 20;

const COLOURS: Record<Outcome | "queued" | "running" | "asking", Colour> = {
  asking: "yellow",
  queued: "dim",
  running: "cyan",
  done: "green",
  partial: "yellow",
  blocked: "yellow",
  cancelled: "dim",
  failed: "red",
};

export function standingOf(run: Run): keyof typeof COLOURS {
  return run.state === "ended" ? run.outcome : run.state;
}

export function colourOf(run: Run): Colour {
  return COLOURS[standingOf(run)];
}

export function formatCost(dollars: number): string {
  return `$${dollars.toFixed(dollars === 0 || dollars >= 0.1 ? 2 : 4)}`;
}

/** What the run is doing or waiting for, or what went wrong. */
export function detailOf(run: Run): string | undefined {
  if (run.state === "queued") return `waiting for ${run.waitingFor}`;
  if (run.state === "asking") return run.question;
  return run.state === "running" ? run.activity : run.error;
}

export function summaryOf(run: Run): string {
  const reason = run.state === "ended" && !["idle", run.outcome].includes(run.endReason) ? ` (${run.endReason})` : "";
  const figures = [run.model, plural(run.turns, "turn"), formatDuration(run.elapsedMs), formatCost(run.usage.cost)];
  const detail = detailOf(run);
  return `${labelOf(run)} ${standingOf(run)}${reason} · ${figures.join(" · ")}${detail ? ` · ${detail}` : ""}`;
}

export function runTable(runs: Run[], stream: NodeJS.WriteStream): string[] {
  const width = stream.isTTY ? stream.columns || 80 : 200;
  const named = runs.some((run) => run.name);
  const wide = width >= 110;
  const head = ["RUN", named ? "NAME" : "", "STATE", "AGENT", wide ? "MODEL" : "", "TURNS", "TIME", "COST"];
  const rows = runs.map((run) => [
    run.id,
    oneLine(run.name ?? "", 24),
    paint(colourOf(run), standingOf(run), stream),
    oneLine(run.agent, 16),
    wide ? oneLine(run.model, 32) : "",
    String(run.turns),
    formatDuration(run.elapsedMs),
    formatCost(run.usage.cost),
    [detailOf(run) && `[${oneLine(detailOf(run) ?? "", 100)}]`, oneLine(run.task, 200)].filter(Boolean).join(" "),
  ]);
  const [header = "", ...lines] = table([[...head, "TASK"], ...rows], width - 1);
  return [paint("dim", header, stream), ...lines];
}

export function runDetails(run: Run, processes: RunProcess[]): string[] {
  const { input, output, cacheRead, cacheWrite, cost } = run.usage;
  const rows = [
    ["run", run.name ? `${run.id} (${run.name})` : run.id],
    ["state", run.state === "ended" ? `${run.outcome} (${run.endReason})` : run.state],
    [run.state === "ended" ? "cause" : "now", detailOf(run) ?? ""],
    ["task", oneLine(run.task, 300)],
    ["agent", `${run.agent} on ${run.model}, in ${run.cwd}`],
    [
      "work",
      `${plural(run.turns, "turn")}, ${plural(run.toolCalls, "tool call")}, ${formatDuration(run.elapsedMs)}, attempt ${run.attempt}`,
    ],
    ["usage", `${input} in, ${output} out, ${cacheRead} cache read, ${cacheWrite} cache write, ${formatCost(cost)}`],
    ...(run.waitedMs > 0 ? [["waited", formatDuration(run.waitedMs)]] : []),
    ...leftModelsOf(run).map((line) => ["model", line]),
    ...(run.state === "running" ? run.openTools : []).map(({ tool, forMs }) => [
      "tool",
      `for ${formatDuration(forMs)}: ${tool}`,
    ]),
    ["quiet", run.state === "running" ? `for ${formatDuration(run.quietForMs)}` : ""],
    ...processes.map(({ pid, state, ageMs, command }) => [
      "process",
      `${pid} ${state} for ${formatDuration(ageMs)}: ${oneLine(command, 200)}`,
    ]),
    ...evidenceOf(run),
    ["folder", run.folder],
    ...run.warnings.map((warning) => ["warning", warning]),
  ];
  return fields(rows);
}

export function describeChange({ path, status }: Change): string {
  return `${status.padEnd(8)} ${oneLine(path)}`;
}

/** What Deputy saw, as labelled lines. */
export function evidenceOf({ changed = [], verification, contradictions, worktree, branch }: Run): string[][] {
  const more =
    changed.length > MAX_CHANGES_SHOWN ? [["changed", `and ${changed.length - MAX_CHANGES_SHOWN} more`]] : [];
  return [
    ...changed.slice(0, MAX_CHANGES_SHOWN).map(({ path, status }) => [status, path]),
    ...more,
    ...verification.map(({ command, exitCode }) =>
      exitCode === 0 ? ["passed", command] : ["failed", `${command} (exit status ${exitCode})`],
    ),
    ...contradictions.map((claim) => ["untrue", claim]),
    ...Object.entries({ worktree, branch }).flatMap(([label, value]) => (value ? [[label, value]] : [])),
  ];
}

/** The models that the run moved on from. */
export function leftModelsOf({ models, model }: Run): string[] {
  return models.flatMap((use) =>
    use.left && use.model !== model ? [`Left ${use.model} (${use.left.cause}): ${oneLine(use.left.error, 300)}`] : [],
  );
}

export function describeEvent(event: RunEvent): string[] {
  const [label, text] = wordsFor(event) ?? [];
  if (label === undefined) return [];
  const time = new Date(event.at).toTimeString().slice(0, 8);
  const [first, ...more] = inert(text ?? "")
    .trimEnd()
    .split("\n");
  return [
    `${paint("dim", time)} ${paint("bold", label.padEnd(8))} ${first}`,
    ...more.map((line) => `${" ".repeat(18)}${line}`),
  ];
}

function wordsFor(event: RunEvent): [label: string, text: string] | undefined {
  switch (event.type) {
    case "queued":
      return ["queued", `attempt ${event.attempt} (${event.cause})`];
    case "started":
      return ["started", `on ${event.model}`];
    case "message":
      return ["caller", event.text];
    case "delivered":
      return event.message === TASK_MESSAGE ? undefined : ["read", "the worker has the caller's message"];
    case "wrap":
      return ["wrap", "the worker is told to wrap up"];
    case "reply":
      if (event.stop === "error") return ["error", [event.text, event.error].filter(Boolean).join("\n")];
      return event.text.trim() === "" ? undefined : [event.stop === "answer" ? "answer" : "says", event.text];
    case "tool_start":
      return ["tool", describeToolCall(event.tool, event.args)];
    case "tool_end": {
      const lines = event.output.trimEnd().split("\n");
      return [
        event.isError ? "failed" : "result",
        [...lines.slice(0, 5), ...(lines.length > 5 ? ["…"] : [])].join("\n"),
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
    case "question":
      return ["asks", event.text];
    case "report":
      return ["report", event.text];
    case "verifying":
      return ["verify", event.command];
    case "verified":
      return [
        "verified",
        event.results.map(({ command, exitCode }) => `exit status ${exitCode}: ${command}`).join("\n"),
      ];
    case "mend":
      return ["mend", "the worker is shown what failed"];
    case "spent":
      return undefined;
    case "compaction":
      return ["compact", event.error ?? "the conversation was summarised"];
    case "dialog":
      return ["dialog", `declined ${event.method}: ${event.title}`];
    case "warning":
      return ["warning", event.text];
    case "ended":
      return ["ended", `${event.outcome} (${event.endReason})${event.error ? `: ${event.error}` : ""}`];
  }
}
