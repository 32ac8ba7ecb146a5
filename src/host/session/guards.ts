import { basename, dirname, isAbsolute } from "node:path";
import { type Extension, ExtensionRunner, type ExtensionRuntime } from "@earendil-works/pi-coding-agent";
import { ASK_TOOL, REPORT_TOOL } from "../../core/run/report.ts";

/** What a guard needs to keep its state. Through the other events an extension would steer the worker. */
const EVENTS = /^(tool_(call|result|execution_\w+)|session_(start|shutdown)|(agent|turn)_start)$/;

/** An extension of the user's that has a `tool_call` handler, and so may refuse calls. */
export interface UserGuard {
  path: string;
  names: string[];
}

/** What a user may call an extension: its file's or folder's name, or its package's. */
export function extensionNames(path: string, source: string): string[] {
  const file = basename(path).replace(/\.\w+$/, "");
  const packageName = source.replace(/^npm:|(?<=.)@[^/]*$/g, "");
  return [file === "index" ? basename(dirname(path)) : file, packageName, basename(packageName)];
}

/**
 * Pi tells no extension which handlers the others have, so this notes the runner that Pi is about to make for the host's
 * own session. The returned function gives undefined if that has not worked.
 */
export function watchForGuards(): () => UserGuard[] | undefined {
  const { prototype } = ExtensionRunner;
  const { bindCore } = prototype;
  let extensions: Extension[] | undefined;
  prototype.bindCore = function (this: ExtensionRunner, ...args) {
    prototype.bindCore = bindCore;
    extensions = Reflect.get(this, "extensions");
    return bindCore.apply(this, args);
  };
  return () =>
    extensions
      ?.filter(({ resolvedPath, handlers }) => isAbsolute(resolvedPath) && handlers.get("tool_call")?.length)
      .map(({ resolvedPath: path, sourceInfo }) => ({ path, names: extensionNames(path, sourceInfo.source) }));
}

/** The extension with only its guarding part. A worker's reports and questions are not its concern. */
export function asGuard(extension: Extension): Extension {
  const handlersOf = (event: string): ReturnType<Extension["handlers"]["get"]> =>
    (EVENTS.test(event) ? extension.handlers.get(event) : undefined)?.map(
      (handler) =>
        async (...args) =>
          [ASK_TOOL, REPORT_TOOL].includes(Object(args[0]).toolName) ? undefined : await handler(...args),
    );
  // An extension can add handlers later, so they are looked up for each event.
  const handlers = Object.assign(new Map(), { get: handlersOf });
  return { ...extension, handlers, tools: new Map(), commands: new Map(), shortcuts: new Map() };
}

/** Keeps guards from doing more than guarding. It is called once the session has bound the runtime. */
export function restrictToGuarding(runtime: ExtensionRuntime): void {
  const actions = ["sendMessage", "sendUserMessage", "setActiveTools", "setThinkingLevel", "setModel"];
  const providers = ["registerProvider", "registerNativeProvider", "unregisterProvider"];
  for (const name of [...actions, ...providers]) Reflect.set(runtime, name, async () => false);
}
