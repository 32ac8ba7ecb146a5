import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { RunRow } from "../../core/protocol/fleet.ts";

const FACETS = { project: "projects", agent: "agents", model: "models", standing: "outcomes" } as const;
type Facet = keyof typeof FACETS;
const FACET_NAMES = Object.keys(FACETS) as Facet[];

export type Filter = Partial<Record<Facet | "search", string>>;

export const projectName = (path: string): string => path.split("/").at(-1) || path;

export function filtered(rows: RunRow[], filter: Filter): RunRow[] {
  const words = filter.search?.toLowerCase().match(/\S+/g) ?? [];
  return rows.filter((row) => {
    if (FACET_NAMES.some((facet) => filter[facet] && filter[facet] !== row[facet])) return false;
    if (words.length === 0) return true;
    const text = [row.id, row.name, row.task, row.detail, row.need, row.agent, row.model].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

interface FilterBarProps {
  rows: RunRow[];
  shown: number;
  filter: Filter;
  onChange(filter: Filter): void;
}

export function FilterBar({ rows, shown, filter, onChange }: FilterBarProps): VNode {
  const choices = useMemo(() => FACET_NAMES.map((facet) => new Set(rows.map((row) => row[facet]))), [rows]);
  const labelOf = (facet: Facet, value: string, all: string[]): string =>
    facet === "project" && !all.some((other) => other !== value && projectName(other) === projectName(value))
      ? projectName(value)
      : value;
  return (
    <search class="filters">
      <input
        type="search"
        id="search"
        aria-label="Search"
        placeholder="Search tasks, names and ids   /"
        value={filter.search ?? ""}
        onInput={({ currentTarget }) => onChange({ ...filter, search: currentTarget.value })}
        onKeyDown={({ key }) => {
          if (key === "ArrowDown") document.querySelector<HTMLElement>(".row")?.focus();
        }}
      />
      {FACET_NAMES.map((facet, index) => {
        const values = [...new Set([...(choices[index] ?? []), ...(filter[facet] ? [filter[facet]] : [])])].sort();
        return (
          <select
            key={facet}
            aria-label={FACETS[facet]}
            value={filter[facet] ?? ""}
            onChange={({ currentTarget }) => onChange({ ...filter, [facet]: currentTarget.value })}
          >
            <option value="">All {FACETS[facet]}</option>
            {values.map((value) => (
              <option key={value} value={value}>
                {labelOf(facet, value, values)}
              </option>
            ))}
          </select>
        );
      })}
      <span class="count">
        {shown === rows.length ? "" : `${shown.toLocaleString()} of `}
        {rows.length.toLocaleString()} {rows.length === 1 ? "run" : "runs"}
      </span>
    </search>
  );
}
