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
import { expandHome, isWithin } from "../core/paths.ts";
import type { FileGate } from "../guard/file-gate.ts";

const SMALL_FILE_BYTES = 256 * 1024;

export interface FileToolContext {
  cwd: string;
  gate: FileGate;
  autoResizeImages: boolean;
}

type AnyTool = ToolDefinition;
type Search = ReturnType<typeof createFindToolDefinition>;

/** Pi's own file tools, with every path that they touch passed through the gate. */
export const FILE_TOOLS: Record<string, (context: FileToolContext) => AnyTool> = {
  read: ({ cwd, gate, autoResizeImages }) =>
    asAnyTool(
      createReadToolDefinition(cwd, {
        autoResizeImages,
        operations: {
          access: async (path) => accessSync(gate.checkRead(path), constants.R_OK),
          readFile: (path) => buffer(streamOf(gate, path, true)),
          createReadStream: (path) => streamOf(gate, path, true),
          detectImageMimeType: async (path) =>
            startsAsText(gate, path) ? null : await detectSupportedImageMimeTypeFromFile(gate.checkRead(path)),
        },
      }),
    ),

  write: ({ cwd, gate }) =>
    asAnyTool(
      createWriteToolDefinition(cwd, {
        operations: { mkdir: async () => {}, writeFile: (path, content) => gate.write(path, content, false) },
      }),
    ),

  edit({ cwd, gate }) {
    const edit = createEditToolDefinition(cwd, {
      operations: {
        access: (path) => access(gate.checkRead(path)),
        readFile: (path) => buffer(streamOf(gate, path, false)),
        writeFile: (path, content) => gate.write(path, content, true),
      },
    });
    const execute: typeof edit.execute = async (call, input, ...rest) => {
      const path = gate.checkWrite(absoluteOf(input.path, cwd));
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
          exists: (path) => stat(path).then(Boolean, () => false),
          stat: (path) => stat(path),
          readdir: (path) => readdir(gate.checkRead(path)),
        },
      }),
    ),

  grep: (context) => gatedSearch(createGrepToolDefinition(context.cwd) as unknown as Search, context),
  find: (context) => gatedSearch(createFindToolDefinition(context.cwd), context),
};

/** Pi types each tool by its own schema, and a list of tools by none. */
export function asAnyTool(tool: object): AnyTool {
  return tool as AnyTool;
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

/** Most files do, and are then spared Pi's test for images, which takes three trips to the thread pool. */
function startsAsText(gate: FileGate, path: string): boolean {
  const fd = gate.openForReading(path, false);
  const head = Buffer.alloc(64);
  try {
    return /^[\t\n\r -~]*$/.test(head.toString("latin1", 0, readSync(fd, head)));
  } finally {
    closeSync(fd);
  }
}

function absoluteOf(path: string, cwd: string): string {
  return resolve(cwd, path.startsWith("file://") ? fileURLToPath(path) : expandHome(path.replace(/^@/, ""), {}));
}

/** rg and fd walk the folder by themselves, so what they find in a hidden place is dropped from their output. */
function gatedSearch(tool: Search, { cwd, gate }: FileToolContext): AnyTool {
  const execute: Search["execute"] = async (call, input, ...rest) => {
    const root = gate.checkRead(absoluteOf(input.path || ".", cwd));
    await access(root).catch(() => Promise.reject(new Error(`Path not found: ${input.path}`)));
    const hidden = gate.hiddenBelow(root);
    const result = await tool.execute(call, { ...input, path: root }, ...rest);
    if (hidden.length === 0) return result;
    const isShown = (line: string): boolean =>
      !hidden.some((path) => isWithin(path, line) || line.startsWith(`${path}:`) || line.startsWith(`${path}-`));
    const content = result.content.map((part) =>
      part.type === "text"
        ? { ...part, text: part.text.split("\n").filter(isShown).join("\n") || "No matches found" }
        : part,
    );
    return { content, details: undefined };
  };
  return asAnyTool({ ...tool, execute });
}

/** A worker remembers what it read in earlier attempts, so the gate must too. */
export function recallFiles(messages: AgentSession["messages"], { gate, cwd }: FileToolContext): void {
  const paths = new Map<string, unknown>();
  for (const message of messages) {
    for (const block of message.role === "assistant" ? message.content : []) {
      if (block.type === "toolCall" && /^(read|write|edit)$/.test(block.name))
        paths.set(block.id, block.arguments.path);
    }
    const path = message.role === "toolResult" && !message.isError && paths.get(message.toolCallId);
    if (typeof path === "string") gate.recall(absoluteOf(path, cwd), message.timestamp);
  }
}
