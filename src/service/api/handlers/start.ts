import { setImmediate as yieldToOthers } from "node:timers/promises";
import { DeputyError } from "../../../core/errors.ts";
import { type Refusal, SEND_CONVERSATION, type Start, type Started } from "../../../core/protocol/api.ts";
import type { AdmissionParts } from "../../runs/admission.ts";
import { ConversationWanted } from "../../runs/prepare.ts";
import { refusalOfMember, type Submitted, submit } from "../../runs/submit.ts";
import { type Handler, refusalOf } from "../call.ts";
import { submissionSchema, validate } from "../schemas.ts";

/** Starts runs that have nothing to do with each other, so one that is refused does not stop the rest. */
export const start: Handler<"start", keyof AdmissionParts> = async (parts, { starts }, { caller, version }) => {
  const startOne = async ({ key, submission }: Start): Promise<Started> => {
    if ("conversation" in submission || "batch" in submission)
      throw new DeputyError(
        `Deputy was upgraded, and this is still ${version}. Restart this Pi or program with the new one.`,
      );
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
  const submissions = params.submissions.map((one, place, all) => {
    try {
      return validate(submissionSchema, one);
    } catch (error) {
      throw refusalOfMember(error, place, all.length);
    }
  });
  try {
    const submitted = await submit(parts, caller, params.key, submissions, { conversation: params.conversation });
    return submitted.map(({ record }) => parts.lifecycle.view(record));
  } catch (error) {
    if (error instanceof ConversationWanted) return SEND_CONVERSATION;
    throw error;
  }
};
