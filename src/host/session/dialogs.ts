import type { ExtensionUIContext, ExtensionUIDialogOptions } from "@earendil-works/pi-coding-agent";
import type { DialogAnswer, DialogRequest } from "../../core/protocol/dialog.ts";

type Dialogs = Pick<ExtensionUIContext, "confirm" | "select" | "input" | "editor" | "custom">;

/** `signal` aborts when the extension no longer waits. */
export type AskPerson = (request: DialogRequest, signal: AbortSignal) => Promise<DialogAnswer>;

/** A dialog without an answer gets what Escape would give. A custom screen needs a terminal, so it never has one. */
export function dialogsOf(
  record: (method: string, title: string, isAnswered: boolean) => void,
  ask?: AskPerson,
): Dialogs {
  const put = async (request: DialogRequest, { signal, timeout }: ExtensionUIDialogOptions = {}): Promise<never> => {
    const over = AbortSignal.any([signal ?? [], timeout ? AbortSignal.timeout(timeout) : []].flat());
    const answer = over.aborted ? undefined : await ask?.({ ...request, title: String(request.title) }, over);
    record(request.method, String(request.title), answer !== undefined);
    return answer as never;
  };
  return {
    confirm: async (title, text, options) => (await put({ method: "confirm", title, text }, options)) ?? false,
    select: (title, options, more) => put({ method: "select", title, options }, more),
    input: (title, text, options) => put({ method: "input", title, text }, options),
    editor: (title, text) => put({ method: "editor", title, text }),
    custom: async () => record("custom", "a custom screen", false) as never,
  };
}
