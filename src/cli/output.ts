import { styleText } from "node:util";
import type { Run } from "../core/run/run.ts";
import type { ListedStatus } from "../core/text/describe-run.ts";
import { table } from "../core/text/table.ts";
import { oneLine, stripControls } from "../core/text/text.ts";

export const EXIT = { done: 0, notDone: 1, usage: 2, stillGoing: 124 } as const;

export function exitCodeOf(statuses: ListedStatus[]): number {
  if (statuses.some((status) => status === "queued" || status === "running" || status === "asking"))
    return EXIT.stillGoing;
  return statuses.every((status) => status === "done") ? EXIT.done : EXIT.notDone;
}

export type Colour = "green" | "yellow" | "red" | "cyan" | "dim" | "bold";

export interface JsonFlag {
  json?: boolean;
}

export function paint(colour: Colour, text: string, stream: NodeJS.WriteStream = process.stdout): string {
  return styleText(colour, text, { stream });
}

/** Prints lines as they are. Strip control characters from untrusted parts first. */
export function print(output: string | string[], stream: NodeJS.WriteStream = process.stdout): void {
  const lines = [output].flat();
  if (lines.length > 0) stream.write(`${lines.join("\n")}\n`);
}

/** Prints a worker's text without control characters. `--json` has the exact text. */
export function printText(text: string): void {
  if (text !== "") print(text.split("\r\n").map(stripControls).join("\r\n").replace(/\n$/, ""));
}

export function printJson(value: unknown, indent = 2): void {
  // JSON leaves the C1 controls as they are, and terminals obey some of them.
  const json = JSON.stringify(value, null, indent);
  print(json.replace(/[\u007f-\u009f]/g, (code) => `\\u00${code.charCodeAt(0).toString(16)}`));
}

/** One line on stderr. */
export function note(text: string, colour?: Colour): void {
  const line = oneLine(text, 2000);
  print(colour ? paint(colour, line, process.stderr) : line, process.stderr);
}

export function warn(warnings: Iterable<string>): void {
  for (const warning of new Set(warnings)) note(`warning: ${warning}`, "yellow");
}

/** Labelled values, one to a line. An empty value is left out. */
export function fields(rows: string[][]): string[] {
  return table(rows.filter(([, value]) => value).map(([label = "", value = ""]) => [paint("dim", label), value]));
}

/** The first row is the header. */
export function printTable(rows: string[][]): void {
  const cells = rows.map((row) => row.map((cell) => oneLine(cell)));
  const [head = "", ...lines] = table(cells, process.stdout.columns);
  print([paint("dim", head), ...lines]);
}

/** In JSON one run is an object. Several, and a batch of any size, are an array. */
export function oneOrAll(references: string[], runs: Run[]): Run | Run[] {
  return references.length === 1 && runs[0] && runs[0].batch !== references[0] ? runs[0] : runs;
}
