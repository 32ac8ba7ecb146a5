import { hash } from "node:crypto";
import { messageOf } from "../../core/errors.ts";
import type { FlowScript } from "../../core/run/flow.ts";
import type { Step } from "../../core/run/run.ts";
import { oneLine } from "../../core/text/text.ts";
import type { Request } from "./dialect.ts";
import { readStep, type StepRequest } from "./step-options.ts";

/** A call of a script that waits for an answer. `key` is the same whenever the script makes it for the same time. */
export type Call = { id: number; key: string; size: number } & (
  | ({ type: "step"; isWhole: boolean; ignored: string[] } & Step & ({ step: StepRequest } | { refusal: string }))
  | (Request & { type: "apply" | "load" })
);

export type StepCall = Call & { type: "step" };

/** Gives the calls of one run of a script their keys. A label and a phase are no part of a key, so they can be edited. */
export class CallReader {
  readonly #script: FlowScript;
  readonly #counts = new Map<string, number>();

  constructor(script: FlowScript) {
    this.#script = script;
  }

  read(id: number, request: Request & { type: "step" | "apply" | "load" }): Call {
    if (request.type !== "step") return { ...request, ...this.#identify(id, request) };
    const { prompt, options, isWhole } = request;
    const { label, phase } = Object(options);
    const shown = {
      ...{ type: "step" as const, isWhole, label: oneLine(String(label || prompt).slice(0, 500), 60) },
      phase: phase ? oneLine(String(phase), 80) : undefined,
    };
    try {
      const { step, ignored } = readStep(prompt, Object(options), this.#script);
      return { ...shown, ...this.#identify(id, step), step, ignored };
    } catch (error) {
      return { ...shown, ...this.#identify(id, request), refusal: messageOf(error), ignored: [] };
    }
  }

  #identify(id: number, content: object): Pick<Call, "id" | "key" | "size"> {
    const text = JSON.stringify(content);
    const digest = hash("sha256", text, "base64url").slice(0, 20);
    const count = (this.#counts.get(digest) ?? 0) + 1;
    this.#counts.set(digest, count);
    return { id, key: `${digest}.${count}`, size: text.length };
  }
}
