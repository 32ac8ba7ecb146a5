import type { Option } from "commander";
import { DeputyError } from "../core/errors.ts";
import { didYouMean, nearest } from "../core/text/suggest.ts";
import { oneLine } from "../core/text/text.ts";

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'|“[^”]*”`;
const QUOTED_WORD = new RegExp(String.raw`^(?:${QUOTED})(?=\s|$|->)`, "s");
const VALUE = new RegExp(String.raw`^([^\s="'“]*=)?(${QUOTED})(?=\s|$|->)|^\S*`, "s");
const FLAG = /^(--|[-–—])([a-z][\w-]*)(?=[=\s]|$)/i;
const END_OF_FLAGS = /^--(\s+|$)/;
const AS_TEXT = "If it belongs to the task, put the task in quotes or after --.";

export interface Flag {
  name: string;
  /** As Commander takes it: `--name` or `--name=value`. */
  argument: string;
  /** It is reported only once the flag has turned out not to be a word of the task. */
  mistake?: string;
  endsSentence: boolean;
}

/** `[FLAGS] AGENT [FLAGS] TASK [FLAGS]` */
export interface Step {
  before: Flag[];
  agent?: string;
  own: Flag[];
  task: string;
  after: Flag[];
  /** One of our flags that stands inside a task without quotes, where it is text. */
  embedded?: string;
}

const unquote = (text: string): string =>
  text.startsWith('"') ? text.slice(1, -1).replaceAll('\\"', '"') : text.slice(1, -1);

/** Tells a slash command's flags from its free text. A shell's rules would not do: a task has apostrophes. */
export class CommandSplitter {
  readonly #options: Map<string, Option>;
  readonly #hasSteps: boolean;
  readonly #usageError: DeputyError;

  constructor(options: readonly Option[], usage: { hasSteps: boolean; message: string }) {
    this.#options = new Map(options.map((option) => [option.long ?? "", option]));
    this.#hasSteps = usage.hasSteps;
    this.#usageError = new DeputyError(usage.message);
  }

  split(line: string): Step[] {
    const steps: Step[] = [];
    for (let text = line.trim(); ; ) {
      const [before, start] = this.flagsAt(text);
      const isNamed = [...(steps[0]?.before ?? []), ...before].some(({ name }) => name === "--agent");
      const agent = isNamed ? undefined : /^\S*/.exec(start)?.[0];
      const [own, body] = this.flagsAt(start.slice(agent?.length).trimStart());
      const { rest, ...ending } = this.#taskAt(body);
      const mistake = [...before, ...own, ...ending.after].find((flag) => flag.mistake)?.mistake;
      if (mistake) throw new DeputyError(mistake);
      if (agent === "" || agent?.startsWith("-") || !this.#isEnd(rest)) throw this.#usageError;
      steps.push({ before, agent, own, ...ending });
      if (rest === "") return steps;
      text = rest.slice("->".length).trimStart();
    }
  }

  /** For a command that has no agent: its flags, wherever they stand, its bare words, and its texts in quotes or after `--`. */
  splitWords(line: string): { flags: Flag[]; words: string[]; texts: string[] } {
    const [flags, rest] = this.flagsAt(line.trim());
    const mistake = flags.find((flag) => flag.mistake)?.mistake;
    if (mistake) throw new DeputyError(mistake);
    if (rest === "") return { flags, words: [], texts: [] };
    if (END_OF_FLAGS.test(rest)) return { flags, words: [], texts: [rest.replace(END_OF_FLAGS, "")] };
    const [quoted] = QUOTED_WORD.exec(rest) ?? [];
    const word = quoted ?? rest.replace(/\s.*/s, "");
    const later = this.splitWords(rest.slice(word.length));
    return {
      flags: [...flags, ...later.flags],
      words: quoted ? later.words : [word, ...later.words],
      texts: quoted ? [unquote(quoted), ...later.texts] : later.texts,
    };
  }

  /** The flags that `text` starts with, and what follows them. */
  flagsAt(text: string): [flags: Flag[], rest: string] {
    const flags: Flag[] = [];
    let rest = text;
    for (let typed = this.#flagAt(rest); typed; typed = this.#flagAt(rest)) {
      const name = typed.replace(FLAG, "--$2");
      const hasEquals = rest[typed.length] === "=";
      rest = hasEquals ? rest.slice(typed.length + 1) : rest.slice(typed.length).trimStart();
      // Two edits turn too many words into a flag of two letters.
      const long = [...this.#options.keys()].filter((key) => key.length > 4 && name.length > 4);
      const meant = this.#options.get(nearest(name, this.#options.keys(), 1) ?? nearest(name, long, 2) ?? "");
      const wantsValue = meant ? meant.required : flags.some((flag) => !flag.mistake);
      const hasValue = hasEquals || (wantsValue && !this.#isEnd(rest) && !rest.startsWith("--"));
      const [word = "", key = "", quoted] = (hasValue && VALUE.exec(rest)) || [];
      rest = rest.slice(word.length).trimStart();
      const mistake =
        (name === "--help" &&
          `${this.#usageError.message}. Type -- to list the flags. Quote a task that has --help.`) ||
        (meant?.long !== typed &&
          `There is no flag ${oneLine(typed, 40)}.${didYouMean(name, meant ? [meant.long ?? ""] : [])} ${AS_TEXT}`) ||
        (wantsValue !== hasValue && `${name} ${wantsValue ? "needs a" : "takes no"} value. ${AS_TEXT}`) ||
        (!quoted && /^([^=]*=)?["'“]/.test(word) && `The value of ${name} has no closing quote.`) ||
        undefined;
      flags.push({
        name,
        argument: hasValue ? `${name}=${quoted ? key + unquote(quoted) : word}` : name,
        mistake,
        endsSentence: !hasEquals && /\p{L}[.?!]$/u.test(word),
      });
    }
    return [flags, rest];
  }

  /** `-bg` and `—bg` are slips for a flag of ours, but `-la` is text. */
  #flagAt(text: string): string | undefined {
    const [typed, dashes, name] = FLAG.exec(text) ?? [];
    return dashes === "--" || this.#options.has(`--${name}`) ? typed : undefined;
  }

  #isEnd(text: string): boolean {
    return text === "" || (this.#hasSteps && text.startsWith("->"));
  }

  #taskAt(given: string): Pick<Step, "task" | "after" | "embedded"> & { rest: string } {
    const text = given.replace(END_OF_FLAGS, "");
    const isLiteral = text !== given;
    const [quoted] = (!isLiteral && QUOTED_WORD.exec(text)) || [];
    if (quoted) {
      const [after, rest] = this.flagsAt(text.slice(quoted.length).trimStart());
      if (after.length > 0 && !this.#isEnd(rest) && !after.some(({ mistake }) => mistake))
        throw new DeputyError(`"${oneLine(rest, 40)}" is left over after the flags. Quote a value that has spaces.`);
      if (after.length > 0 || this.#isEnd(rest)) return { task: unquote(quoted), after, rest };
    }
    if (this.#hasSteps && !isLiteral && /^["“]/.test(text)) throw this.#usageError;

    let embedded: string | undefined;
    for (const { index } of text.matchAll(/(?<!\S)[-–—]/g)) {
      const [after, rest] = isLiteral ? [[], text.slice(index)] : this.flagsAt(text.slice(index));
      const task = text.slice(0, index).trimEnd();
      // "explain the --name flag" and "what does --model do?" only look as if they ended in a flag and its value.
      const isProse = after.some(({ endsSentence }) => endsSentence || /\bthe$/i.test(task.slice(-4)));
      if (this.#isEnd(rest) && !isProse) return { task, after, embedded, rest };
      embedded ??= after.find(({ name }) => this.#options.has(name))?.name;
    }
    return { task: text, after: [], embedded, rest: "" };
  }
}
