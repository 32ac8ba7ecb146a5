import type { Budget } from "./budget.ts";
import type { Access, ThinkingLevel } from "./run.ts";

/** `"all"` is whatever the user's Pi has. A list holds names or paths, and an empty one means none. */
export type Selection = "all" | string[];

export interface ModelChoice {
  /** `provider/id`, exactly as Pi's catalogue spells it. */
  model: string;
  thinking?: ThinkingLevel;
  /** The variables that its provider's login comes from, if it comes from the caller's environment. */
  login: string[];
}

export interface PoolRule {
  /** Model requests in flight. */
  requests?: number;
  runs?: number;
  /** When it is full, a new run takes the next model of its chain. */
  spill?: boolean;
  /** Stretches the limits on time and silence. */
  timeFactor?: number;
  /** US dollars a day. */
  dailyCost?: number;
}

/** The pool of every run, and that of the runs on local models. */
export const EVERY_RUN = "all";
export const LOCAL = "local";

export type PoolRules = Record<string, PoolRule>;

/** What a project's own config sets. It holds beside the user's limits, never instead of them. */
export interface ProjectLimits {
  path: string;
  maxConcurrent?: number;
  pools?: PoolRules;
}

/** For transient failures. */
export interface Retry {
  maxRetries: number;
  baseDelayMs: number;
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
  budget: Budget;
  retry: Retry;
  /** A named pool. */
  pool?: string;
  project?: ProjectLimits;
}

export interface Image {
  mimeType: string;
  /** Base64. */
  data: string;
}

export type Attachment = { path: string; text: string } | { path: string; image: Image };

/** The answer of a run that this one comes after, as it stood when that run was done. */
export interface EarlierResult {
  label: string;
  text: string;
}

export interface Prompt {
  text: string;
  images: Image[];
}

export function selectsAny(selection: Selection): boolean {
  return selection === "all" || selection.length > 0;
}

/** The worker's first message. Files are framed as Pi frames an `@file`. */
export function composePrompt(task: string, attachments: Attachment[], earlier: EarlierResult[]): Prompt {
  const results = earlier.map(({ label, text }) => `<result run=${JSON.stringify(label)}>\n${text}\n</result>`);
  const files = attachments.map(
    (file) => `<file name=${JSON.stringify(file.path)}>${"text" in file ? `\n${file.text}\n` : ""}</file>`,
  );
  return {
    text: [...results, ...files, task].filter((part) => part !== "").join("\n\n"),
    images: attachments.flatMap((file) => ("image" in file ? [file.image] : [])),
  };
}
