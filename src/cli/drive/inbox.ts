import { existsSync, lstatSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { checkInputSize } from "../../core/protocol/api.ts";
import { decodeText } from "../../core/text/text.ts";

/** Delivers the messages in name order. One that is unreadable or refused is renamed to `.failed-NAME`. */
export async function drainInbox(
  inbox: string,
  deliver: (text: string) => Promise<void>,
  onProblem: (problem: string) => void,
): Promise<void> {
  const names = existsSync(inbox) ? readdirSync(inbox).filter((name) => !name.startsWith(".")) : [];
  for (const name of names.sort()) {
    const path = join(inbox, name);
    // Rename the message first, so that a new one with the same name is not deleted with it.
    const taken = join(inbox, `.taken-${name}`);
    try {
      renameSync(path, taken);
      const stats = lstatSync(taken);
      if (!stats.isFile()) throw new Error("It is not an ordinary file.");
      checkInputSize(stats.size, "It");
      const text = decodeText(readFileSync(taken), "It");
      if (text.trim() === "") throw new Error("It is empty.");
      await deliver(text);
      rmSync(taken);
    } catch (error) {
      onProblem(`The message ${name} was set aside. ${messageOf(error)}`);
      const isThere = (file: string): boolean => lstatSync(file, { throwIfNoEntry: false }) !== undefined;
      let failedPath = join(inbox, `.failed-${name}`);
      for (let number = 1; isThere(failedPath); number++) failedPath = join(inbox, `.failed-${name}.${number}`);
      if (isThere(taken)) renameSync(taken, failedPath);
    }
  }
}
