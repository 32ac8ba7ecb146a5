import { isUtf8 } from "node:buffer";
import { accessSync, closeSync, constants, createReadStream, fstatSync, readFileSync, readSync } from "node:fs";
import { access, readdir, stat } from "node:fs/promises";
import { resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import {
  type AgentSession,
  createEditToolDefinition,
  createFindToolDefinition,
  createGrepToolDefinition,
  createLsToolDefinition,
  createReadToolDefinition,
  createWriteToolDefinition,
  detectSupportedImageMimeTypeFromFile,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { messageOf } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import { textIn } from "../../core/tool-result.ts";
import type { Guard } from "../../guard/guard.ts";
import { FileGate, type Knowledge } from "../../guard/policy/file-gate.ts";
import { DIRECT_VIEW, type FileUse, type FileView, type FileViews } from "../../guard/policy/file-view.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { expandHome } from "../../system/locations.ts";

const SMALL_FILE_BYTES = 256 * 1024;

interface WorkerFiles extends Knowledge {
  cwd: string;
  guard: Guard;
  views: FileViews;
  autoResizeImages: boolean;
}

type FileToolContext = WorkerFiles & { gate: FileGate };

type Search = ReturnType<typeof createFindToolDefinition>;

export const FILE_TOOL_USES: Record<string, FileUse> = {
  read: "read",
  write: "write",
  edit: "write",
  ls: "search",
  grep: "search",
  find: "search",
};

/** Wraps one of Pi's file tools, so that it sees the same files as the shell and obeys the run's policy. */
export function createFileTool(name: string, files: WorkerFiles): ToolDefinition | undefined {
  const [create, use] = [FILE_TOOLS[name], FILE_TOOL_USES[name]];
  if (!Object.hasOwn(FILE_TOOLS, name) || !create || !use) return undefined;
  const { cwd, guard, views } = files;
  const toolFor = (view: FileView): ToolDefinition => create({ ...files, gate: new FileGate(guard, view, files) });
  const execute: ToolDefinition["execute"] = (call, input, signal, onUpdate, context) =>
    views.with(absolutePathOf((input as { path?: string }).path || ".", cwd), use, (view) =>
      toolFor(view)
        .execute(call, input, signal, onUpdate, Object.create(context, { cwd: { value: cwd } }))
        .catch((error) => Promise.reject(new Error(messageOf(error).replace(/\/proc\/\d+\/root(?=\/)/g, "")))),
    );
  return { ...toolFor(DIRECT_VIEW), execute };
}

const FILE_TOOLS: Record<string, (context: FileToolContext) => ToolDefinition> = {
  read({ cwd, gate, firstUnread, autoResizeImages }) {
    const read = createReadToolDefinition(cwd, {
      autoResizeImages,
      operations: {
        access: async (path) => accessSync(gate.checkRead(path), constants.R_OK),
        readFile: (path) => buffer(streamOf(gate, path, true)),
        createReadStream: (path) => streamOf(gate, path, true),
        detectImageMimeType: async (path) =>
          startsAsText(gate, path) ? null : await detectSupportedImageMimeTypeFromFile(gate.checkRead(path)),
      },
    });
    const execute: typeof read.execute = async (call, input, ...rest) => {
      const result = await read.execute(call, input, ...rest);
      noteRead(firstUnread, gate.resolve(absolutePathOf(input.path, cwd)), input.offset, textIn(result.content));
      return result;
    };
    return asAnyTool({ ...read, execute });
  },

  write: ({ cwd, gate }) =>
    asAnyTool(
      createWriteToolDefinition(cwd, {
        operations: { mkdir: async () => {}, writeFile: (path, content) => gate.write(path, content, false) },
      }),
    ),

  edit({ cwd, gate }) {
    let original = Buffer.alloc(0);
    const edit = createEditToolDefinition(cwd, {
      operations: {
        access: (path) => access(gate.checkRead(path)),
        async readFile(path) {
          original = await buffer(streamOf(gate, path, false));
          // Pi would turn each byte that is not UTF-8 into a question mark.
          return isUtf8(original) ? original : Buffer.from(original.toString("latin1"));
        },
        writeFile: (path, text) => gate.write(path, isUtf8(original) ? text : inEncodingOf(original, text, path), true),
      },
    });
    const execute: typeof edit.execute = async (call, input, ...rest) => {
      const path = gate.checkWrite(absolutePathOf(input.path, cwd));
      const edits = input.edits.map(async ({ oldText, newText }) => ({
        oldText: await gate.unmask(oldText, path),
        newText: await gate.unmask(newText, path),
      }));
      return await edit.execute(call, { ...input, edits: await Promise.all(edits) }, ...rest);
    };
    return asAnyTool({ ...edit, execute });
  },

  ls: ({ cwd, gate }) =>
    asAnyTool(
      createLsToolDefinition(cwd, {
        operations: {
          exists: (path) => stat(gate.locate(path)).then(Boolean, () => false),
          stat: (path) => stat(gate.locate(path)),
          readdir: (path) => readdir(gate.checkRead(path)),
        },
      }),
    ),

  grep: (context) => gatedSearch(createGrepToolDefinition(context.cwd) as unknown as Search, context),
  find: (context) => gatedSearch(createFindToolDefinition(context.cwd), context),
};

/** Pi ends a read that stops short of the file's end with the offset of the next line. */
function noteRead(firstUnread: Knowledge["firstUnread"], real: string, offset: unknown, text: string): void {
  const next = Number(/Use offset=(\d+) to continue\.\]$/.exec(text)?.[1] ?? Infinity);
  const first = firstUnread.get(real) ?? 1;
  firstUnread.set(real, Number(offset) > first ? first : Math.max(first, next));
}

/** The encoding is unknown, so an edit can change only the ASCII in such a file. */
function inEncodingOf(original: Buffer, text: string, path: string): Buffer {
  const beyondAscii = (all: string): string => all.replace(/\p{ASCII}+/gu, "");
  if (!original.includes(0) && beyondAscii(text) === beyondAscii(original.toString("latin1")))
    return Buffer.from(text, "latin1");
  throw new Error(
    `Refused: ${path} is not UTF-8, so only its ASCII text can be edited here. Use a command that knows its encoding.`,
  );
}

/** Erases a tool's schema type, which Pi's list of tools does not accept. */
export function asAnyTool(tool: object): ToolDefinition {
  return tool as ToolDefinition;
}

/** A small file is read at once: a stream costs several trips to the thread pool, which is most of the time of a read. */
async function* streamOf(gate: FileGate, path: string, remember: boolean): AsyncGenerator<Buffer> {
  const fd = gate.openForReading(path, remember);
  if (fstatSync(fd).size > SMALL_FILE_BYTES) return yield* createReadStream("", { fd });
  try {
    yield readFileSync(fd);
  } finally {
    closeSync(fd);
  }
}

/** A quick test that spares most files Pi's image detection, which takes three trips to the thread pool. */
function startsAsText(gate: FileGate, path: string): boolean {
  const fd = gate.openForReading(path, false);
  const head = Buffer.alloc(64);
  try {
    return /^[\t\n\r -~]*$/.test(head.toString("latin1", 0, readSync(fd, head)));
  } finally {
    closeSync(fd);
  }
}

function absolutePathOf(path: string, cwd: string): string {
  return resolve(cwd, path.startsWith("file://") ? fileURLToPath(path) : expandHome(path, {}));
}

/** rg and fd walk the folder by themselves, so what they find in a hidden place is dropped from their output. */
function gatedSearch(tool: Search, { cwd, gate, guard }: FileToolContext): ToolDefinition {
  const execute: Search["execute"] = async (call, input, ...rest) => {
    const path = absolutePathOf(input.path || ".", cwd);
    const root = gate.checkRead(path);
    await access(root).catch(() => Promise.reject(new Error(`Path not found: ${input.path}`)));
    const hidden = gate.hiddenBelow(path);
    const result = await tool.execute(call, { ...input, path: root }, ...rest);
    guard.noticeFilesNamedBy(`"${path}"`)(textIn(result.content));
    if (hidden.length === 0) return result;
    const isShown = (line: string): boolean =>
      !hidden.some((one) => isWithin(one, line) || line.startsWith(`${one}:`) || line.startsWith(`${one}-`));
    const content = result.content.map((part) =>
      part.type === "text"
        ? { ...part, text: part.text.split("\n").filter(isShown).join("\n") || "No matches found" }
        : part,
    );
    return { content, details: undefined };
  };
  return asAnyTool({ ...tool, execute });
}

export function isMentionedIn(messages: AgentSession["messages"], name: string): boolean {
  return messages.some((message) => {
    if (message.role === "user") return textIn(message.content).includes(name);
    const blocks = message.role === "assistant" ? message.content : [];
    return blocks.some((block) => block.type === "toolCall" && String(block.arguments.command ?? "").includes(name));
  });
}

/** Marks the files that the worker read or wrote in earlier attempts as seen. */
export function restoreSeenFiles(messages: AgentSession["messages"], { seen, firstUnread, cwd }: WorkerFiles): void {
  const calls = new Map<string, Record<string, unknown>>();
  for (const message of messages) {
    for (const block of message.role === "assistant" ? message.content : []) {
      if (block.type === "toolCall" && /^(read|write|edit)$/.test(block.name)) calls.set(block.id, block.arguments);
    }
    if (message.role !== "toolResult" || message.isError) continue;
    const { path, offset } = calls.get(message.toolCallId) ?? {};
    if (typeof path !== "string") continue;
    const real = realPathOf(absolutePathOf(path, cwd));
    seen.set(real, { seenAt: message.timestamp });
    if (message.toolName !== "edit") noteRead(firstUnread, real, offset, textIn(message.content));
  }
}
