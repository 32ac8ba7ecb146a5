import type { RunEvent } from "../../core/run/events.ts";
import type { FlowScript } from "../../core/run/flow.ts";

export type Answered = RunEvent & { type: "step-ended" | "call-ended" };

/** A step from before the script last started. `order` is the place of its end in the log. */
export interface EarlierStep {
  run: string;
  order: number;
}

/** What a flow's log says of the calls that its script has made, by their keys. */
export class Journal {
  script!: FlowScript;
  /** Set until the script has started from its top for the latest start, resume or new script. */
  due: "resume" | "new script" | undefined;
  /** Whether that start was for a resume. */
  isResume = false;
  /** The `seq` and the time of that start. */
  pass = 0;
  startedAt = 0;
  /** The calls since then that have been answered, and the runs of all its steps in the order in which it got them. */
  readonly answered = new Map<string, Answered>();
  readonly started = new Map<string, string>();
  readonly earlier = new Map<string, EarlierStep>();
  /** How many phases and lines the script has logged since then. */
  notes = 0;

  constructor(events: RunEvent[]) {
    for (const event of events) this.add(event);
  }

  add(event: RunEvent): void {
    switch (event.type) {
      case "queued":
        if (event.cause === "resume") this.due ??= "resume";
        return;
      case "script":
        this.script = event.script;
        this.due = "new script";
        return;
      case "script-started":
        this.#startAgain(event.dropped);
        this.pass = event.seq;
        this.startedAt = event.at;
        return;
      case "step-started":
        this.started.set(event.key, event.run);
        return;
      case "step-ended":
      case "call-ended":
        this.answered.set(event.key, event);
        if ("run" in event && event.run) this.started.set(event.key, event.run);
        return;
      case "phase":
      case "log":
        this.notes++;
    }
  }

  /** The steps that a new start of the script could reuse. */
  candidates(): Map<string, EarlierStep> {
    const latest = [...this.started].map(([key, run]): [string, EarlierStep] => [
      key,
      { run, order: this.answered.get(key)?.seq ?? Number.MAX_SAFE_INTEGER },
    ]);
    return new Map([...this.earlier, ...latest]);
  }

  #startAgain(dropped: string[]): void {
    for (const [key, step] of this.candidates()) this.earlier.set(key, step);
    for (const key of dropped) this.earlier.delete(key);
    this.answered.clear();
    this.started.clear();
    this.notes = 0;
    this.isResume = this.due === "resume";
    this.due = undefined;
  }
}
