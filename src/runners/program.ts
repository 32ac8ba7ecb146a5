import type { Image, Plan } from "../core/run/plan.ts";
import type { ThinkingLevel } from "../core/run/run.ts";
import { looksSecret, type Variables } from "../core/variables.ts";
import type { ToolOutcome, Transcript } from "./transcript.ts";

/** A part of a login file: the entries that the program refreshes. */
export type Tokens = object;

/** A login that the program refreshes while it works. */
export interface LoginFile {
  /** The user's own file. Its copy has the same name. */
  path: string;
  /** Undefined if the file holds no whole login of the same account. */
  tokensIn(content: object): Tokens | undefined;
  expiresAt: number;
}

/** What a program gets of the user's own set-up for it. Its home folder is made from this, for each start. */
export interface Setup {
  /** The login's variables, which no other command gets, and the program's switches. */
  variables: Variables;
  files: Record<string, string>;
  login?: LoginFile;
  /** How it is logged in, in a few words. */
  loginKind: string;
  model?: string;
}

/** The sandbox withholds a proxy's address if it holds a password, but the program needs it to reach its model. */
export const isProxyLogin = (name: string, value: string): boolean => /_PROXY$/i.test(name) && looksSecret(name, value);

interface Tool {
  name: string;
  description: string;
  inputSchema: object;
}

/** What a program is told before its first message. */
export interface Briefing {
  cwd: string;
  root: string;
  plan: Plan;
  model: string | undefined;
  thinking: ThinkingLevel | undefined;
  instructions: string;
  /** Deputy's own tools, for a report or a question. */
  tools: Tool[];
}

/** One start of a program: what it is told, and what it can tell. */
export interface Conversation extends Briefing {
  /** The program's id of the session to go on with. */
  session: string | undefined;
  transcript: Transcript;
  send(message: object): void;
  callTool(name: string, input: unknown): Promise<ToolOutcome>;
  onSession(id: string, model: string): void;
  /** The model has been given the message with this key. */
  onDelivered(key: string): void;
  onRetry(error: string, delayMs?: number, status?: number): void;
  /** The program has nothing left to do. */
  onIdle(error?: string): void;
}

/** Speaks one program's protocol. */
export interface Driver {
  args: string[];
  variables?: Variables;
  start(): void;
  receive(message: object): void;
  /** The first message starts the work, and later ones steer it. `key` is a UUID. */
  say(key: string, text: string, images: Image[]): void;
  interrupt(): void;
}

/** All that is particular to one runner. */
export interface Program {
  package: string;
  /** The variable that names its home folder. */
  homeVariable: string;
  /** The folder in its home that holds its sessions. */
  sessionsFolder: string;
  /** The provider in Pi's catalogue that has the prices of its models. */
  provider: string;
  /** Throws if it is logged out. */
  readSetup(env: Variables): Setup;
  drive(conversation: Conversation): Driver;
}
