import { basename } from "node:path";
import type { RunEvent } from "../core/run/events.ts";
import type { Run, RunProcess, RunStatus } from "../core/run/run.ts";
import { eventText } from "../core/text/describe-event.ts";
import {
  describeFallbacks,
  detailOf,
  evidenceOf,
  formatCost,
  statusOf,
  workStateOf,
} from "../core/text/describe-run.ts";
import { formatDuration } from "../core/text/duration.ts";
import { table } from "../core/text/table.ts";
import { oneLine, plural, stripControls } from "../core/text/text.ts";
import { projectOf } from "../system/locations.ts";
import { type Colour, fields, paint } from "./output.ts";

const COLOURS: Record<RunStatus, Colour> = {
  asking: "yellow",
  queued: "dim",
  running: "cyan",
  done: "green",
  partial: "yellow",
  blocked: "yellow",
  cancelled: "dim",
  failed: "red",
};

export function colourOf(run: Run): Colour {
  return COLOURS[statusOf(run)];
}

/** `isList`: the runs may be from any project and any time. */
export function runTable(runs: Run[], stream: NodeJS.WriteStream, isList = false): string[] {
  const width = stream.isTTY ? stream.columns || 80 : 200;
  const named = runs.some((run) => run.name);
  const wide = width >= (isList ? 140 : 110);
  const projects = new Map([...new Set(runs.map(({ cwd }) => cwd))].map((cwd) => [cwd, basename(projectOf(cwd))]));
  const hasEnded = runs.some(({ state }) => state === "ended");
  const head = [
    ...[
      "RUN",
      named ? "NAME" : "",
      "STATE",
      runs.some(workStateOf) ? "WORK" : "",
      isList ? "PROJECT" : "",
      isList && hasEnded ? "AGE" : "",
    ],
    ...["AGENT", wide ? "MODEL" : "", "TURNS", "TIME", "COST"],
  ];
  const rows = runs.map((run) => [
    run.id,
    oneLine(run.name ?? "", 24),
    paint(colourOf(run), statusOf(run), stream),
    workStateOf(run),
    isList ? oneLine(projects.get(run.cwd) ?? "", 16) : "",
    isList && run.state === "ended"
      ? formatDuration(Date.now() - Date.parse(run.endedAt)).replace(/(?<=[mhd])\d.*|\.\d/, "")
      : "",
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
    ["node", run.node ?? ""],
    [
      "work",
      `${plural(run.turns, "turn")}, ${plural(run.toolCalls, "tool call")}, ${formatDuration(run.elapsedMs)}, attempt ${run.attempt}`,
    ],
    ["usage", `${input} in, ${output} out, ${cacheRead} cache read, ${cacheWrite} cache write, ${formatCost(cost)}`],
    ...(run.waitedMs > 0 ? [["waited", formatDuration(run.waitedMs)]] : []),
    ...describeFallbacks(run).map((line) => ["model", line]),
    ...(run.state === "running" ? run.openTools : []).map(({ tool, forMs }) => [
      "tool",
      `for ${formatDuration(forMs)}: ${tool}`,
    ]),
    ["quiet", run.state === "running" ? `for ${formatDuration(run.quietForMs)}` : ""],
    ...processes.map(({ pid, state, ageMs, command }) => [
      "process",
      `${pid} ${state} for ${formatDuration(ageMs)}: ${oneLine(command, 200)}`,
    ]),
    ...evidenceOf(run).map(({ label, value }) => [label, value]),
    ["folder", run.folder],
    ...run.warnings.map((warning) => ["warning", warning]),
  ];
  return fields(rows);
}

export function describeEvent(event: RunEvent): string[] {
  const [label, text] = eventText(event) ?? [];
  if (label === undefined) return [];
  const time = new Date(event.at).toTimeString().slice(0, 8);
  const [first, ...more] = stripControls(text ?? "")
    .trimEnd()
    .split("\n");
  return [
    `${paint("dim", time)} ${paint("bold", label.padEnd(8))} ${first}`,
    ...more.map((line) => `${" ".repeat(18)}${line}`),
  ];
}
