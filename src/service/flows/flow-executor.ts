import type { Plan } from "../../core/run/plan.ts";
import type { Verdict } from "../../core/run/run.ts";
import type { Execution, Executor, Job } from "../runs/executor.ts";
import type { Services } from "../services.ts";
import { RunningFlow } from "./running-flow.ts";

/** Runs the scripts of flows. Their steps are ordinary runs, on whichever executor takes them. */
export class FlowExecutor implements Executor {
  readonly isDetached = false;
  readonly queueLength = 0;
  readonly #parts: Services;
  readonly #running = new Set<RunningFlow>();
  #isStopping = false;

  constructor(parts: Services) {
    this.#parts = parts;
  }

  accepts({ flow }: Partial<Plan>): boolean {
    return flow === true;
  }

  freePlaces(): number {
    return Infinity;
  }

  start(job: Job): Execution {
    const onEnd = (verdict: Verdict): void => {
      this.#running.delete(flow);
      job.onEnd(verdict);
    };
    const flow = new RunningFlow(this.#parts, { ...job, onEnd });
    this.#running.add(flow);
    if (!this.#isStopping) flow.begin();
    return flow;
  }

  async stop(): Promise<number> {
    this.#isStopping = true;
    await Promise.all([...this.#running].map((flow) => flow.letGo()));
    return 0;
  }
}
