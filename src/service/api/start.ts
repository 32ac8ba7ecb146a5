import { setImmediate as yieldToOthers } from "node:timers/promises";
import { type Refusal, SEND_CONVERSATION, type Start, type Started } from "../../core/protocol/api.ts";
import { startBatch } from "../groups/batch.ts";
import { type Submitted, submit } from "../groups/submit.ts";
import type { AdmissionParts } from "../runs/admission.ts";
import { ConversationWanted } from "../runs/prepare.ts";
import { type Handler, refusalOf } from "./call.ts";
import { submissionSchema, validate, validateBatch } from "./schemas.ts";

/** Starts runs that have nothing to do with each other, so one that is refused does not stop the rest. */
export const start: Handler<"start", keyof AdmissionParts> = async (parts, { starts }, { caller }) => {
  const startOne = async ({ key, submission }: Start): Promise<Started> => {
    const [submitted] = await submit(parts, caller, key, [validate(submissionSchema, submission)]);
    const { record, existed } = submitted as Submitted;
    return { run: parts.lifecycle.view(record), existed };
  };
  const replies: Promise<Started | Refusal>[] = [];
  for (const one of starts) {
    // The first runs are at work while the rest are being stored.
    if (replies.length > 0) await yieldToOthers();
    replies.push(startOne(one).catch(refusalOf));
  }
  return await Promise.all(replies);
};

export const startGroup: Handler<"startGroup", keyof AdmissionParts> = async (parts, params, { caller }) => {
  const submissions = params.submissions.map((one) => validate(submissionSchema, one));
  try {
    const submitted = await submit(parts, caller, params.key, submissions, params.conversation);
    return submitted.map(({ record }) => parts.lifecycle.view(record));
  } catch (error) {
    if (error instanceof ConversationWanted) return SEND_CONVERSATION;
    throw error;
  }
};

export const map: Handler<"map", keyof AdmissionParts> = (parts, { key, ...request }, { caller }) =>
  startBatch(parts, caller, key, validateBatch(request));
