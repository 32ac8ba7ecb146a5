import { existsSync, lstatSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { checkInputSize } from "../../core/protocol/api.ts";
import { decodeText } from "../../core/text/text.ts";

/** Hands over each message, in the order of their names. One that cannot be read or is refused is set aside. */
export async function drainInbox(
  inbox: string,
  deliver: (text: string) => Promise<void>,
  complain: (problem: string) => void,
): Promise<void> {
  const names = existsSync(inbox) ? readdirSync(inbox).filter((name) => !name.startsWith(".")) : [];
  for (const name of names.sort()) {
    const path = join(inbox, name);
    // Under this name it is safe from a new message that takes the same one.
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
      complain(`The message ${name} was set aside. ${messageOf(error)}`);
      const isThere = (file: string): boolean => lstatSync(file, { throwIfNoEntry: false }) !== undefined;
      let aside = join(inbox, `.failed-${name}`);
      for (let number = 1; isThere(aside); number++) aside = join(inbox, `.failed-${name}.${number}`);
      if (isThere(taken)) renameSync(taken, aside);
    }
  }
}
