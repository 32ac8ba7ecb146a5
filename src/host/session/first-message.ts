import type { AssistantMessage, Message as PiMessage } from "@earendil-works/pi-ai";
import type { SessionManager } from "@earendil-works/pi-coding-agent";
import type { AttemptSpec, Message } from "../../core/protocol/host.ts";
import { TASK_MESSAGE, type WorkerEvent } from "../../core/run/events.ts";
import type { Image } from "../../core/run/plan.ts";
import { INHERITED } from "../../core/run/run.ts";
import type { Guard } from "../../guard/guard.ts";
import { maskedPrompt } from "./masks.ts";
import { replyOf } from "./translate.ts";

const CARRY_ON = "Carry on with the task from where you stopped, and end with your complete answer.";
const INTERRUPTED =
  "You were interrupted and have been restarted. Your last tool call may not have run, or may have run only in part: check before you repeat it.";

/** A caller's message as the session stores it. The id is how a later attempt knows that it was delivered. */
export interface TaggedMessage {
  deputyMessage?: string;
}

interface FirstMessage {
  /** Events that are in the session, but that a crash kept from the service. */
  missed: WorkerEvent[];
  /** Unset when the worker has already answered and has nothing more to read. */
  first?: { id?: string; text: string; images?: Image[] };
  rest: Message[];
  /** The worker's earlier answer. It is set only when there is no `first`. */
  answer?: string;
}

/** Appends the parent's conversation, marked as inherited. It skips the messages that an earlier attempt added. */
export function inheritConversation(session: SessionManager, conversation: object[]): void {
  const inherited = session.getEntries().filter((entry) => entry.type === "message" && isInherited(entry.message));
  for (const message of conversation.slice(inherited.length))
    session.appendMessage({ ...message, [INHERITED]: true } as object as PiMessage);
}

export function isInherited(message: object): boolean {
  return INHERITED in message;
}

/** Chooses an attempt's first message. The stored session shows what the worker has been told already. */
export function firstMessageOf(
  session: SessionManager,
  guard: Guard,
  spec: AttemptSpec,
  inbox: Message[],
): FirstMessage {
  const opening = readSession(session, guard, spec, inbox);
  if (!opening.first || spec.notes.length === 0) return opening;
  return { ...opening, first: { ...opening.first, text: [opening.first.text, ...spec.notes].join("\n\n") } };
}

function readSession(session: SessionManager, guard: Guard, spec: AttemptSpec, inbox: Message[]): FirstMessage {
  const waiting = new Set([...(spec.prompt ? [TASK_MESSAGE] : []), ...inbox.map((message) => message.id)]);
  const missed: WorkerEvent[] = [];
  let replies = 0;
  let lastReply: AssistantMessage | undefined;
  for (const entry of session.getEntries()) {
    if (entry.type !== "message" || isInherited(entry.message)) continue;
    const { message } = entry;
    if (message.role === "assistant") {
      lastReply = message;
      replies++;
      if (replies > spec.repliesSeen) missed.push(replyOf(message));
    } else if (message.role === "user") {
      lastReply = undefined;
      const id = (message as TaggedMessage).deputyMessage;
      if (id === undefined || !waiting.has(id)) continue;
      waiting.delete(id);
      missed.push({ type: "delivered", message: id });
    }
  }

  const unread = inbox.filter((message) => waiting.has(message.id));
  if (spec.prompt && waiting.has(TASK_MESSAGE))
    return {
      missed,
      first: { id: TASK_MESSAGE, ...maskedPrompt(spec.prompt, guard, spec.plan.pipedAt) },
      rest: unread,
    };
  const answered = lastReply !== undefined && replyOf(lastReply).stop === "answer";
  if (spec.recovering && !answered && !(spec.question && unread.length > 0))
    return { missed, first: { text: spec.crashed ? `${INTERRUPTED} ${CARRY_ON}` : CARRY_ON }, rest: unread };
  const [first = spec.recovering ? undefined : { text: CARRY_ON }, ...rest] = unread;
  return { missed, first, rest, answer: first || !lastReply ? undefined : replyOf(lastReply).text };
}
