import type { AssistantMessage, Message as PiMessage } from "@earendil-works/pi-ai";
import type { AgentSession, SessionManager } from "@earendil-works/pi-coding-agent";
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
export interface Tagged {
  deputyMessage?: string;
}

export interface FirstMessage {
  /** What the service missed of the session, because of a crash. */
  missed: WorkerEvent[];
  /** Unset when the worker has already answered and has nothing more to read. */
  first?: { id?: string; text: string; images?: Image[] };
  rest: Message[];
  /** The answer that it had given, where there is no `first`. */
  answer?: string;
}

/** Puts the parent's conversation in the session, from wherever a crash left off. It is not the worker's own work. */
export function inherit(session: SessionManager, conversation: object[]): void {
  const there = session.getEntries().filter((entry) => entry.type === "message" && isInherited(entry.message));
  for (const message of conversation.slice(there.length))
    session.appendMessage({ ...message, [INHERITED]: true } as object as PiMessage);
}

export function isInherited(message: object): boolean {
  return INHERITED in message;
}

/** Decides what an attempt says first. The session is the judge of what the worker has already been told. */
export function firstMessageOf(session: AgentSession, guard: Guard, spec: AttemptSpec, inbox: Message[]): FirstMessage {
  const opening = readSession(session, guard, spec, inbox);
  if (!opening.first || spec.notes.length === 0) return opening;
  return { ...opening, first: { ...opening.first, text: [opening.first.text, ...spec.notes].join("\n\n") } };
}

function readSession(session: AgentSession, guard: Guard, spec: AttemptSpec, inbox: Message[]): FirstMessage {
  const waiting = new Set([...(spec.prompt ? [TASK_MESSAGE] : []), ...inbox.map((message) => message.id)]);
  const missed: WorkerEvent[] = [];
  let replies = 0;
  let unansweredReply: AssistantMessage | undefined;
  for (const entry of session.sessionManager.getEntries()) {
    if (entry.type !== "message" || isInherited(entry.message)) continue;
    const { message } = entry;
    if (message.role === "assistant") {
      unansweredReply = message;
      if (++replies > spec.repliesSeen) missed.push(replyOf(message));
    } else if (message.role === "user") {
      unansweredReply = undefined;
      const id = (message as Tagged).deputyMessage;
      if (id !== undefined && waiting.delete(id)) missed.push({ type: "delivered", message: id });
    }
  }

  const unread = inbox.filter((message) => waiting.has(message.id));
  if (spec.prompt && waiting.has(TASK_MESSAGE))
    return {
      missed,
      first: { id: TASK_MESSAGE, ...maskedPrompt(spec.prompt, guard, spec.plan.pipedAt) },
      rest: unread,
    };
  const answered = unansweredReply !== undefined && replyOf(unansweredReply).stop === "answer";
  if (spec.recovering && !answered)
    return { missed, first: { text: spec.crashed ? `${INTERRUPTED} ${CARRY_ON}` : CARRY_ON }, rest: unread };
  const [first = spec.recovering ? undefined : { text: CARRY_ON }, ...rest] = unread;
  return { missed, first, rest, answer: first || !unansweredReply ? undefined : replyOf(unansweredReply).text };
}
