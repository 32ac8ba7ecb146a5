import { readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";
import type { AgentSession, Extension, ExtensionRuntime, ToolCallEventResult } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../../core/errors.ts";
import { ASK_TOOL, REPORT_TOOL } from "../../core/run/report.ts";
import { rewritten } from "../../core/run/rewrite.ts";
import { stampOf, tryOr } from "../../system/files.ts";

/** What a guard needs to keep its state. Through the other events an extension would steer the worker. */
const EVENTS = /^(tool_(call|result|execution_\w+)|session_(start|shutdown)|(before_agent|agent|turn)_start)$/;
/** The events in which a guard reads its rules or decides. In the others an inherited one may change files. */
const DECIDING_EVENTS = /^(tool_call|session_start|before_agent_start)$/;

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

const sourceOf = (file: string): string => tryOr("", () => readFileSync(file, "utf8"));

/** A guard may add its handler only once it finds itself in a project, so its source counts too. */
export function guardsAmong(extensions: Extension[]): UserGuard[] {
  const isGuard = ({ resolvedPath, handlers }: Extension): boolean =>
    Boolean(handlers.get("tool_call")?.length) || /\.on\(\s*["'`]tool_call["'`]/.test(sourceOf(resolvedPath));
  return extensions
    .filter((extension) => isAbsolute(extension.resolvedPath) && isGuard(extension))
    .map(({ resolvedPath: path, sourceInfo }) => ({ path, names: extensionNames(path, sourceInfo.source) }));
}

/** The stamps of each extension's entry file and manifest, and of all that a guard imports by a relative path. */
export function stampSources(extensions: Extension[], guards: UserGuard[]): Record<string, string> {
  const files = new Set(guards.map(({ path }) => realpathSync(path)));
  for (const file of files) {
    for (const [, name = ""] of sourceOf(file).matchAll(/\b(?:from|import|require)[\s(]*["'](\.[^"']*)/g)) {
      const stem = resolve(dirname(file), name.replace(/\.js$/, ""));
      const candidates = ["", ".ts", ".js", "/index.ts", "/index.js"].map((ending) => stem + ending);
      for (const path of candidates) if (tryOr(false, () => statSync(path).isFile())) files.add(realpathSync(path));
    }
  }
  for (const { resolvedPath, sourceInfo } of extensions.filter((one) => isAbsolute(one.resolvedPath)))
    files.add(resolvedPath).add(join(sourceInfo.baseDir ?? dirname(resolvedPath), "package.json"));
  return Object.fromEntries([...files].map((file) => [file, stampOf(file)]));
}

interface GuardView {
  /** The worker's folder, as it is called in the checkout. */
  cwd: string;
  /** The folder whose Pi set-up the run uses. A guard looks for a project's rules there when its session starts. */
  project: string;
  isInherited: boolean;
  runtime: ExtensionRuntime;
}

/** At the end of a session a guard may stop its timers, but not use `pi.exec`, with which some commit the user's work. */
async function withoutActions(runtime: ExtensionRuntime, handle: () => unknown): Promise<void> {
  const { assertActive } = runtime;
  const refusal = new Error("The worker's session has ended.");
  runtime.assertActive = () => {
    throw refusal;
  };
  try {
    await handle();
  } catch (error) {
    if (error !== refusal) throw error;
  } finally {
    runtime.assertActive = assertActive;
  }
}

/**
 * Shows a guard the checkout's paths, which the worker sees and the user's rules name, even in a worktree. One that is
 * not inherited keeps only its guarding part, and a worker's reports and questions are not its concern.
 */
export function asGuard(extension: Extension, { cwd, project, isInherited, runtime }: GuardView): Extension {
  const handlersOf = (type: string): ReturnType<Extension["handlers"]["get"]> => {
    const own = extension.handlers.get(type);
    if (isInherited && !DECIDING_EVENTS.test(type)) return own;
    if (type === "session_shutdown")
      return own?.map(
        (handler) =>
          (...args) =>
            withoutActions(runtime, () => handler(...args)),
      );
    return (EVENTS.test(type) ? own : undefined)?.map((handler) => async (event, context) => {
      const inCheckout = Object.defineProperties(
        {},
        {
          ...Object.getOwnPropertyDescriptors(context),
          cwd: { value: type === "session_start" ? project : cwd, enumerable: true },
        },
      );
      if (isInherited) return await handler(event, inCheckout);
      // A handler can change the prompt through its event as well as through its result.
      if (type === "before_agent_start") return void (await handler(structuredClone(event), inCheckout));
      return [ASK_TOOL, REPORT_TOOL].includes(Object(event).toolName) ? undefined : await handler(event, inCheckout);
    });
  };
  // An extension can add handlers later, so they are looked up for each event.
  const handlers = Object.assign(new Map(isInherited ? extension.handlers : []), { get: handlersOf });
  return {
    ...extension,
    handlers,
    ...(!isInherited && { tools: new Map(), commands: new Map(), shortcuts: new Map() }),
  };
}

/** Notes when an extension ends the worker's turn, which Pi reports as an aborted or a missing reply. */
export class GuardStops {
  readonly #session: AgentSession;
  #block: ToolCallEventResult | undefined;
  #hasAborted = false;

  constructor(session: AgentSession) {
    this.#session = session;
    const runner = session.extensionRunner;
    const emitToolCall = runner.emitToolCall.bind(runner);
    runner.emitToolCall = async (call) => {
      const result = await emitToolCall(call);
      if (result?.block) this.#block = result;
      return result;
    };
    session.subscribe(({ type }) => {
      if (type === "turn_start" && !this.#hasAborted) this.#block = undefined;
    });
  }

  readonly abort = (): void => {
    this.#hasAborted = true;
    this.#session.abort().catch(console.error);
  };

  /** Why the last turn was ended, if it was. */
  get reason(): string | undefined {
    if (!this.#hasAborted && !this.#block?.terminate) return undefined;
    return this.#block?.reason ? `A guard stopped the run: ${this.#block.reason}` : "An extension stopped the run.";
  }
}

/** A rewrite makes no tool call, so its reply is put to the guards as a `write`. As in Pi, a guard that throws blocks. */
export async function reasonToRefuseRewrite(
  { extensionRunner }: AgentSession,
  path: string,
  reply: string,
): Promise<string | undefined> {
  const input = { path, content: { text: reply, ...rewritten("", reply, path) }.text };
  const result = await extensionRunner
    .emitToolCall({ type: "tool_call", toolName: "write", toolCallId: "rewrite", input })
    .catch((error) => ({ block: true, reason: messageOf(error) }));
  return result?.block ? `A guard refused the rewrite of ${path}: ${result.reason ?? "It gave no reason."}` : undefined;
}

/** Keeps guards from doing more than guarding. It is called once the session has bound the runtime. */
export function restrictToGuarding(runtime: ExtensionRuntime): void {
  const actions = ["sendMessage", "sendUserMessage", "setActiveTools", "setThinkingLevel", "setModel"];
  const providers = ["registerProvider", "registerNativeProvider", "unregisterProvider"];
  for (const name of [...actions, ...providers]) Reflect.set(runtime, name, async () => false);
}
