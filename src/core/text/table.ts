import { stripVTControlCharacters } from "node:util";
import { oneLine } from "./text.ts";

/** The columns that a cell takes in a terminal. string-width takes 18 ms to load, so plain ASCII does without it. */
function widthOf(cell: string): number {
  const text = stripVTControlCharacters(cell);
  return /^[ -~]*$/.test(text) ? text.length : require("string-width").default(text);
}

/** Aligns cells in columns. With `width`, the last column is cut to fit, so it must hold plain text. */
export function table(rows: string[][], width = Infinity): string[] {
  const widths = (rows[0] ?? [])
    .slice(0, -1)
    .map((_, column) => rows.reduce((most, row) => Math.max(most, widthOf(row[column] ?? "")), 0));
  return rows.map((row) => {
    const cells = row.slice(0, -1).map((cell, column) => cell + " ".repeat((widths[column] ?? 0) - widthOf(cell)));
    const start = cells
      .filter((_, column) => widths[column] !== 0)
      .map((cell) => `${cell}  `)
      .join("");
    return (start + oneLine(row.at(-1) ?? "", Math.min(2000, Math.max(12, width - widthOf(start))))).trimEnd();
  });
}
