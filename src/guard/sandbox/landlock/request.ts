import type { Grant } from "./rules.ts";

/** The first version of Landlock's interface with each feature. Before `truncation`, any file could be emptied. */
export const ABI = { truncation: 3, scopes: 6, socketPaths: 9 };

/** The launcher gets the command's variables under this prefix, so that none, such as NODE_OPTIONS, acts on it. */
export const VARIABLE_PREFIX = "_";

/** What the launcher enforces. */
export interface LandlockRequest {
  abi: number;
  /** Real paths that exist, outermost first. */
  grants: Grant[];
  /** The sockets of other processes that stay open, and folders of them. */
  sockets: string[];
  closes: { unix: boolean; network: boolean };
}
