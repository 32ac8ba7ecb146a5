import type { Access, ThinkingLevel } from "./run.ts";

/** `"all"` is whatever the user's Pi has. A list holds names or paths, and an empty one means none. */
export type Selection = "all" | string[];

export interface ModelChoice {
  /** `provider/id`, exactly as Pi's catalogue spells it. */
  model: string;
  thinking?: ThinkingLevel;
}

/** Everything about how a run works, settled when it is submitted. It is stored, so it holds no secret. */
export interface Plan {
  agent: string;
  instructions: string;
  /** Whether `instructions` replace Pi's system prompt or follow it. */
  promptMode: "replace" | "append";
  projectContext: boolean;
  access: Access;
  tools: string[];
  /** Set when the worker also gets the tools of its extensions, save for those listed. */
  extensionToolsExcept?: string[];
  extensions: Selection;
  skills: Selection;
  chain: [ModelChoice, ...ModelChoice[]];
  cwd: string;
  ownProcess: boolean;
  offline: boolean;
  /** The project's own cap on its runs, within the user's. */
  projectLimit?: { project: string; maxConcurrent: number };
}

export interface Image {
  mimeType: string;
  /** Base64. */
  data: string;
}

export type Attachment = { path: string; text: string } | { path: string; image: Image };

export interface Prompt {
  text: string;
  images: Image[];
}

export function selectsAny(selection: Selection): boolean {
  return selection === "all" || selection.length > 0;
}

/** The worker's first message. Files are framed as Pi frames an `@file`. */
export function composePrompt(
  task: string,
  attachments: Attachment[],
  earlier: { label: string; text: string }[] = [],
): Prompt {
  const results = earlier.map(({ label, text }) => `<result run=${JSON.stringify(label)}>\n${text}\n</result>`);
  const files = attachments.map(
    (file) => `<file name=${JSON.stringify(file.path)}>${"text" in file ? `\n${file.text}\n` : ""}</file>`,
  );
  return {
    text: [...results, ...files, task].filter((part) => part !== "").join("\n\n"),
    images: attachments.flatMap((file) => ("image" in file ? [file.image] : [])),
  };
}
