import { Chart, type ChartConfiguration } from "chart.js/auto";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

// Greys that read on the light page and on the dark one.
Object.assign(Chart.defaults, {
  color: "#7d8694",
  borderColor: "#7d869430",
  animation: false,
  maintainAspectRatio: false,
});
Chart.defaults.font.family = "system-ui, sans-serif";
// The canvas's own legend drops entries on a narrow screen, and the keyboard cannot reach it.
Chart.defaults.plugins.legend.display = false;

export const COLOURS = {
  blue: "#4c8df6",
  green: "#2fb380",
  amber: "#e8a23a",
  purple: "#a07be8",
  teal: "#35b3c9",
  pink: "#e072a8",
  olive: "#a3b32f",
  brown: "#a8704a",
  navy: "#4a55b8",
  grey: "#8b94a3",
  red: "#e5534b",
};

export const solid = (colour: string): object => ({ borderColor: colour, backgroundColor: colour });

interface PlotProps {
  label: string;
  config: ChartConfiguration<"line" | "bar", unknown[]>;
  /** The same figures as text. The first row and the first column are headings. */
  table(): string[][];
}

export function Plot({ label, config, table }: PlotProps): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const chart = useRef<Chart<"line" | "bar", unknown[]> | undefined>(undefined);
  const [hidden, setHidden] = useState(new Set<string | undefined>());
  const [hasTable, setHasTable] = useState(false);
  useEffect(() => () => chart.current?.destroy(), []);
  useEffect(() => {
    chart.current ??= new Chart(canvas.current as HTMLCanvasElement, { type: config.type, data: { datasets: [] } });
    const datasets = config.data.datasets.filter((series) => !hidden.has(series.label));
    Object.assign(chart.current, { data: { ...config.data, datasets }, options: config.options });
    chart.current.update();
  }, [config, hidden]);
  return (
    <>
      <div class="plot">
        <canvas ref={canvas} role="img" aria-label={label} />
      </div>
      <div class="legend">
        {config.data.datasets.map(({ label: name, borderColor }) => (
          <button
            key={name}
            type="button"
            class="repeats"
            aria-pressed={!hidden.has(name)}
            onClick={() => setHidden(hidden.symmetricDifference(new Set([name])))}
          >
            <span class="swatch" style={{ background: String(borderColor) }} /> {name}
          </button>
        ))}
      </div>
      <details onToggle={({ currentTarget }) => setHasTable(currentTarget.open)}>
        <summary>As a table</summary>
        {hasTable && <Table label={label} rows={table()} />}
      </details>
    </>
  );
}

function Table({ label, rows: [head = [], ...rows] }: { label: string; rows: string[][] }): VNode {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <section class="table" aria-label={label} tabIndex={0}>
      <table>
        <thead>
          <tr>
            {head.map((cell) => (
              <th scope="col">{cell}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map(([name, ...cells]) => (
            <tr>
              <th scope="row">{name}</th>
              {cells.map((cell) => (
                <td>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}
