/** Where the cluster's server is. `ca` is the path of a certificate to trust beside the usual ones. */
export interface ServerAddress {
  url: string;
  ca?: string;
}

/** What `deputy node` tells its service, every second. The service takes runs only while it does. */
export interface NodeOrder extends Partial<ServerAddress> {
  /** When that command started. Of two, the later stands. */
  since: number;
  name: string;
  runs: number;
  labels: string[];
  state: "serving" | "draining" | "leaving";
}

export interface NodeReport {
  working: number;
  /** What has happened since the last report. */
  news: string[];
}

export interface NodeListing {
  name: string;
  labels: string[];
  models: string[];
  /** It takes no run that has commands, because nothing can confine them there. */
  lacksSandbox?: boolean;
  /** How many runs it takes at once, and how many it has. */
  runs: number;
  working: number;
  draining: boolean;
  /** The models whose login or quota has just failed there. */
  failing: string[];
}
