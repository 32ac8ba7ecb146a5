import { randomUUID } from "node:crypto";
import type { SessionManager } from "@earendil-works/pi-coding-agent";
import type { Image } from "../core/run/plan.ts";
import { textIn } from "../core/tool-result.ts";
import type { TaggedMessage } from "../host/session/first-message.ts";
import type { Driver } from "./program.ts";

export interface Said {
  id?: string;
  text: string;
  images?: Image[];
  /** It is not worth another start of the program. */
  isReminder?: boolean;
}

/** The messages that a program has not read yet. They outlast a start of the program, and join the session when read. */
export class Mailbox {
  readonly #session: SessionManager;
  /** A message has a key while the running program has it. */
  #unread: (Said & { key?: string })[] = [];

  constructor(session: SessionManager) {
    this.#session = session;
  }

  get hasUnread(): boolean {
    return this.#unread.some(({ isReminder }) => !isReminder);
  }

  add(message: Said): void {
    this.#unread.push({ ...message });
  }

  /** Puts all that the worker was told before the rest, for a program that has lost its own session. */
  retell(): void {
    const told = this.#session
      .getEntries()
      .flatMap((entry) =>
        entry.type === "message" && entry.message.role === "user" ? textIn(entry.message.content) : [],
      );
    if (told.length > 0) this.#unread.unshift({ text: told.join("\n\n"), isReminder: true });
  }

  /** Sends what the program does not have yet, as one message. */
  sendTo(driver: Driver): void {
    const unsent = this.#unread.filter(({ key }) => !key);
    if (unsent.length === 0) return;
    const key = randomUUID();
    for (const said of unsent) said.key = key;
    const images = unsent.flatMap((said) => said.images ?? []);
    driver.say(key, unsent.map(({ text }) => text).join("\n\n"), images);
  }

  /** Moves the messages with this key to the session, and returns the ids of the caller's among them. */
  markRead(key: string): string[] {
    const read = this.#unread.filter((said) => said.key === key);
    this.#unread = this.#unread.filter((said) => said.key !== key);
    for (const { id, text } of read) {
      const tag: TaggedMessage = { deputyMessage: id };
      this.#session.appendMessage({ role: "user", content: [{ type: "text", text }], timestamp: Date.now(), ...tag });
    }
    return read.flatMap(({ id }) => id ?? []);
  }

  /** Takes back what a program that has exited did not read. */
  takeBack(): void {
    this.#unread = this.#unread.flatMap(({ key, ...said }) => (said.isReminder ? [] : said));
  }
}
