import { NEEDS, type RunRow } from "../core/protocol/fleet.ts";

/** A run, or a heading over runs: a batch, the tasks of one call, or a flow's phase. */
export interface TreeNode {
  id: string;
  row?: RunRow;
  heading?: { kind: "batch" | "group" | "phase"; title: string };
  children: TreeNode[];
  /** Its own run, if it is one, and all that are below it. */
  rows: RunRow[];
  rank: number;
  createdAt: number;
  cost: number;
}

export type TreeLine = TreeNode & { depth: number; isOpen: boolean };

/** A larger group starts folded. */
const MOST_OPEN = 12;
const ORDER = [...NEEDS.slice(0, 2), "running", ...NEEDS.slice(2), "queued"];

/** Live runs come before the ended ones that need a person, however many of those there are. */
function rankOf({ need, standing }: RunRow): number {
  const rank = need ? ORDER.indexOf(need) : ["running", "queued"].includes(standing) ? ORDER.indexOf(standing) : -1;
  return rank < 0 ? ORDER.length : rank;
}

const nodeOf = (id: string, more: Pick<TreeNode, "row" | "heading">): TreeNode => ({
  ...{ id, ...more, children: [], rows: [] },
  ...{ rank: ORDER.length, createdAt: 0, cost: 0 },
});

/** Puts each run under its flow's phase, its contest or its batch, or else under the run that it builds on. */
export function treeOf(rows: RunRow[], isFlat = false): TreeNode[] {
  const nodes = new Map(rows.map((row) => [row.id, nodeOf(row.id, { row })]));
  const roots: TreeNode[] = [];
  const headingFor = (id: string, heading: TreeNode["heading"], siblings: TreeNode[]): TreeNode[] => {
    const node = nodes.get(id) ?? nodeOf(id, { heading });
    if (!nodes.has(id)) siblings.push(node);
    nodes.set(id, node);
    return node.children;
  };
  const siblingsOf = ({ group, batch, phase, stackedOn = "" }: RunRow): TreeNode[] => {
    if (!group) return nodes.get(stackedOn)?.children ?? roots;
    const members = headingFor(group, { kind: batch ? "batch" : "group", title: batch ?? "Tasks of one call" }, roots);
    return phase ? headingFor(`${group} ${phase}`, { kind: "phase", title: phase }, members) : members;
  };
  for (const row of rows) (isFlat ? roots : siblingsOf(row)).push(nodes.get(row.id) as TreeNode);
  for (const root of roots) sumUp(root);
  return roots.sort((a, b) => a.rank - b.rank || b.createdAt - a.createdAt);
}

function sumUp(node: TreeNode): void {
  const { row, children } = node;
  for (const child of children) sumUp(child);
  children.sort((a, b) => (a.row && b.row ? a.rank - b.rank : 0) || a.createdAt - b.createdAt);
  node.rows = [...(row ? [row] : []), ...children.flatMap(({ rows }) => rows)];
  node.rank = children.reduce((least, { rank }) => Math.min(least, rank), row ? rankOf(row) : ORDER.length);
  node.createdAt = row?.createdAt ?? children.reduce((first, { createdAt }) => Math.min(first, createdAt), Infinity);
  // The cost of a contest or a flow already includes its members.
  const uncounted = children.filter((child) => !row?.kind || (child.row && child.row.group !== row.id));
  node.cost = uncounted.reduce((sum, { cost }) => sum + cost, row?.cost ?? 0);
}

/** The lines to draw. `choices` says which nodes the user has opened or folded. */
export function linesOf(nodes: TreeNode[], choices: ReadonlyMap<string, boolean>, depth = 0): TreeLine[] {
  return nodes.flatMap((node) => {
    const isOpen = choices.get(node.id) ?? node.children.length <= MOST_OPEN;
    const line = { ...node, depth, isOpen };
    return isOpen && node.children.length > 0 ? [line, ...linesOf(node.children, choices, depth + 1)] : line;
  });
}
