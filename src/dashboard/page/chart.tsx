import { Chart, type ChartConfiguration } from "chart.js/auto";
import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";

// Greys that read on the light page and on the dark one.
Object.assign(Chart.defaults, {
  color: "#7d8694",
  borderColor: "#7d869430",
  animation: false,
  maintainAspectRatio: false,
});
Chart.defaults.font.family = "system-ui, sans-serif";
Object.assign(Chart.defaults.plugins.legend, { position: "bottom", align: "start" });
Object.assign(Chart.defaults.plugins.legend.labels, { usePointStyle: true, boxWidth: 7, boxHeight: 7 });

export const COLOURS = {
  blue: "#4c8df6",
  green: "#2fb380",
  amber: "#e8a23a",
  purple: "#a07be8",
  teal: "#35b3c9",
  pink: "#e072a8",
  red: "#e5534b",
};

export const solid = (colour: string): object => ({ borderColor: colour, backgroundColor: colour });

interface PlotProps {
  label: string;
  config: ChartConfiguration<"line" | "bar", unknown[]>;
}

export function Plot({ label, config }: PlotProps): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const chart = useRef<Chart<"line" | "bar", unknown[]> | undefined>(undefined);
  useEffect(() => () => chart.current?.destroy(), []);
  useEffect(() => {
    chart.current ??= new Chart(canvas.current as HTMLCanvasElement, { type: config.type, data: { datasets: [] } });
    const { data } = chart.current;
    // A series keeps its object, and with it whether the user has hidden it.
    const datasets = config.data.datasets.map((series) =>
      Object.assign(data.datasets.find((old) => old.label === series.label) ?? {}, series),
    );
    Object.assign(chart.current, { data: { ...config.data, datasets }, options: config.options });
    chart.current.update();
  }, [config]);
  return (
    <div class="plot">
      <canvas ref={canvas} role="img" aria-label={label} />
    </div>
  );
}
