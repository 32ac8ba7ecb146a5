import type { Caller } from "../../core/protocol/api.ts";
import type { NodeListing, NodeOrder, NodeReport } from "../../core/protocol/cluster.ts";
import type { Input } from "../../core/run/plan.ts";
import type { Variables } from "../../core/variables.ts";
import type { RunRecord } from "./record.ts";

/** What the service asks of the cluster's code, which is loaded when it is first needed. */
export interface Cluster {
  nodes(caller: Caller): Promise<NodeListing[]>;
  serve(order: NodeOrder, caller: Caller): Promise<NodeReport>;
  /** Refuses a new run that cannot travel, and sends its workspace ahead. Gives what may be stored of its inputs. */
  admit(record: RunRecord, caller: Caller, task: string, inputs: Input[]): Promise<Input[]>;
  refuseSecrets(record: RunRecord, caller: Caller, text: string, env?: Variables): void;
  /** Puts a run in the cluster's queue unless it is there, and follows it to its end. */
  attend(record: RunRecord): void;
  /** Resolves when the server has the run and all that it has been told. `urgent` is the id of a steer. */
  forward(record: RunRecord, urgent?: string): Promise<void>;
  close(): Promise<void>;
}

/** What is known of a run on another machine, beyond its events. */
export interface Activity {
  waitingFor?: string;
  lastHeardAt?: number;
  draft?: string;
}

/** Stands before each model request of a run that this machine has taken from the cluster. */
export interface Gate {
  /** False if the request has to be ruled on again. What it takes is given back when `over` aborts. */
  pass(model: string, over: AbortSignal): Promise<boolean>;
}
