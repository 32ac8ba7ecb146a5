import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { NEEDS, type RunRow } from "../../core/protocol/fleet.ts";
import type { Filter } from "./address.ts";
import { callApi } from "./data.ts";

const FACETS = { project: "projects", agent: "agents", model: "models", standing: "outcomes" } as const;
type Facet = keyof typeof FACETS;
const FACET_NAMES = Object.keys(FACETS) as Facet[];

const SEARCH_DELAY_MS = 120;

export const projectName = (path: string): string => path.split("/").at(-1) || path;

/** The rows that match. Those whose match is beyond the start of their task follow when the service has found them. */
export function useFiltered(rows: RunRow[], filter: Filter): RunRow[] {
  const words = filter.search?.toLowerCase().match(/\S+/g) ?? [];
  const [inLongTasks, setInLongTasks] = useState(new Map<string, Set<string>>());
  useEffect(() => {
    if (words.length === 0) return undefined;
    let isCurrent = true;
    const search = async (): Promise<void> => {
      const found = await callApi<string[][]>(`search?${new URLSearchParams(words.map((word) => ["word", word]))}`);
      if (isCurrent) setInLongTasks(new Map(words.map((word, place) => [word, new Set(found[place])])));
    };
    const timer = setTimeout(() => search().catch(() => {}), SEARCH_DELAY_MS);
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [filter.search, rows.length]);

  const matches = (row: RunRow): boolean => {
    if (FACET_NAMES.some((facet) => filter[facet] && filter[facet] !== row[facet])) return false;
    if (filter.need && !(filter.need === "any" ? row.need : filter.need === row.need)) return false;
    if (words.length === 0) return true;
    const { id, name, batch, phase, task, detail, need, agent, model } = row;
    const text = [id, name, batch, phase, task, detail, need, agent, model].join(" ").toLowerCase();
    return words.every((word) => text.includes(word) || inLongTasks.get(word)?.has(id));
  };
  return useMemo(() => rows.filter(matches), [rows, filter, inLongTasks]);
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
      />
      <select
        aria-label="needs"
        value={filter.need ?? ""}
        onChange={({ currentTarget }) => onChange({ ...filter, need: currentTarget.value })}
      >
        <option value="">All runs</option>
        <option value="any">Need you</option>
        {NEEDS.map((need) => (
          <option key={need} value={need}>
            Need you: {need}
          </option>
        ))}
      </select>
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
