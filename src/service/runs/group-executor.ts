import type { Plan } from "../../core/run/plan.ts";
import type { Verdict } from "../../core/run/run.ts";
import type { Execution, Executor, Job } from "./executor.ts";

/** Sees a contest or a flow through. Its members are ordinary runs, on whichever executor takes them. */
export interface GroupExecution extends Execution {
  begin(): void;
  /** Leaves it and its members as they are, for another service. */
  letGo(): Promise<void>;
}

/** The executor of one kind of run that has members and no worker. */
export class GroupExecutor implements Executor {
  readonly isDetached = false;
  readonly queueLength = 0;
  readonly #kind: "contest" | "flow";
  readonly #create: (job: Job) => GroupExecution;
  readonly #running = new Set<GroupExecution>();
  #isStopping = false;

  constructor(kind: "contest" | "flow", create: (job: Job) => GroupExecution) {
    this.#kind = kind;
    this.#create = create;
  }

  accepts(plan: Partial<Plan>): boolean {
    return Boolean(plan[this.#kind]);
  }

  freePlaces(): number {
    return Infinity;
  }

  start(job: Job): Execution {
    const onEnd = (verdict: Verdict): void => {
      this.#running.delete(group);
      job.onEnd(verdict);
    };
    const group = this.#create({ ...job, onEnd });
    this.#running.add(group);
    if (this.#isStopping) void group.letGo();
    else group.begin();
    return group;
  }

  async stop(): Promise<number> {
    this.#isStopping = true;
    await Promise.all([...this.#running].map((group) => group.letGo()));
    return 0;
  }
}
