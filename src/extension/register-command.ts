import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { AutocompleteItem } from "@earendil-works/pi-tui";
import { messageOf } from "../core/errors.ts";
import { oneLine, stripControls } from "../core/text/text.ts";
import { OUTPUT_ENTRY } from "./cards.ts";
import type { ParentSession } from "./parent-session.ts";

/** Returns the lines to show. */
export type Handler = (line: string, ctx: ExtensionCommandContext) => Promise<string[]>;
export type Completer = (line: string) => Promise<AutocompleteItem[]>;

type Register = (name: string, description: string, handler: Handler, complete?: Completer) => void;

/** Returns a function that registers a slash command whose output works in each of Pi's modes. */
export function commandRegistrar(pi: ExtensionAPI, parent: ParentSession): Register {
  const register: Register = (name, description, handler, complete) =>
    pi.registerCommand(name, {
      description,
      getArgumentCompletions: complete && ((line) => complete(line).catch(() => null)),
      async handler(line, ctx) {
        const answering = answer(handler, line, ctx);
        // The terminal takes no input until a handler returns.
        if (ctx.mode !== "tui") await answering;
      },
    });

  async function answer(handler: Handler, line: string, ctx: ExtensionCommandContext): Promise<void> {
    const { mode, hasUI, ui } = ctx;
    try {
      const lines = (await handler(line, ctx)).map(stripControls);
      if (lines.length === 0 || !parent.isOpen) return;
      if (mode === "print") await printToStdout(lines);
      else if (mode === "rpc") ui.notify(lines.join("\n"));
      else pi.appendEntry(OUTPUT_ENTRY, lines);
    } catch (error) {
      if (!parent.isOpen) return;
      const message = oneLine(messageOf(error))
        .replace('"deputy agents" lists', "/agents lists")
        .replace('"deputy status --all" lists', "/subagents lists");
      if (hasUI) return ui.notify(message, "error");
      console.error(message);
      process.exitCode = 2;
    }
  }

  return register;
}

/** In print mode Pi sends `process.stdout.write` to stderr, and gives a command no other way to answer. */
function printToStdout(lines: string[]): Promise<void> {
  const { write } = Object.getPrototypeOf(process.stdout);
  return new Promise((done) => write.call(process.stdout, `${lines.join("\n")}\n`, () => done()));
}
