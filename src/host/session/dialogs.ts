import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";

type Dialogs = Pick<ExtensionUIContext, "confirm" | "select" | "input" | "editor" | "custom">;

/** Nobody is there to answer, so each dialog gets what Escape would give. */
export function decliningDialogs(record: (method: string, title: string) => void): Dialogs {
  const decline = async <T>(method: string, title: unknown, answer?: T): Promise<T> => {
    record(method, String(title));
    return answer as T;
  };
  return {
    confirm: (title) => decline("confirm", title, false),
    select: (title) => decline("select", title),
    input: (title) => decline("input", title),
    editor: (title) => decline("editor", title),
    custom: () => decline("custom", "a custom screen"),
  };
}
