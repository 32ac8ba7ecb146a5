const ROW = 26;
const LABELS = 130;
const BARS = 380;

/** Horizontal bars, one group for each title, as an SVG that reads on a light or a dark page. */
export function chartOf(groups: Record<string, Record<string, number>>): string {
  let y = 0;
  const text = (x: number, words: string, weight = "normal"): string =>
    `<text x="${Math.round(x)}" y="${y}" font-weight="${weight}">${words}</text>`;
  const parts = Object.entries(groups).flatMap(([title, bars]) => {
    y += ROW + 6;
    const most = Math.max(...Object.values(bars));
    const head = text(0, title, "bold");
    const rows = Object.entries(bars).map(([name, ms]) => {
      y += ROW;
      const width = Math.max(1, Math.round((BARS * ms) / most));
      const bar = `<rect x="${LABELS}" y="${y - 14}" width="${width}" height="18" fill="${name === "Deputy" ? "#2f81f7" : "#8b949e"}"/>`;
      return text(0, name) + bar + text(LABELS + width + 6, `${(ms / 1000).toFixed(2)} s`);
    });
    return [head, ...rows];
  });
  const frame = `viewBox="0 0 ${LABELS + BARS + 70} ${y + 12}" font-family="sans-serif" font-size="14" fill="#768390"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${frame}>\n<title>Time to finish, shorter is better</title>\n${parts.join("\n")}\n</svg>\n`;
}
