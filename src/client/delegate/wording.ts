import { WAYS_TO_APPLY } from "./request.ts";

const LISTS_THEM = "A call with {} lists them";

/** The tool's way to do what a message has a user of the command line do. */
const PHRASES: [RegExp, string][] = [
  [/"(deputy agents|pi --list-models)" lists them/g, LISTS_THEM],
  [/"deputy status --all" lists them/g, "A call with {} lists the open ones"],
  [/"deputy (?:status|show) (\S+)" lists them/g, 'A call with jobId "$1" lists them'],
  [/(?<=first: )deputy undo (\S+)/g, 'call with jobId "$1" and action "undo".'],
  [/Give one, as in: deputy run .*/g, "Say what to do in task."],
  [/\bpass --discard/g, 'use action "discard"'],
  [/\bResume (it|the run|the contest)( with one)?\b/g, "Continue $1 with a message"],
  [/(?<=(?:, or|, and|, then) )resume (it|the run)\b/g, "continue $1 with a message"],
  [/, steer it\./g, ", give only its jobId and message."],
];

/** A flag that the tool has as an argument. A quoted text is matched first, because it is the user's and must stay. */
const FLAG =
  /`[^`]*`|"[^"]*"|(?<![\w-])--(best-of|models?|score|judge|verify|cwd|files|force|commit|resolve|markers|worktree|setup|base|after)(?![\w-])/g;

export const asArgument = (option: string): string =>
  WAYS_TO_APPLY.some((way) => way === option) ? `action "${option}"` : option.replace("best-of", "bestOf");

/** The service words its errors for the command line, which a parent does not have. */
export function inToolTerms(message: string, spell = asArgument): string {
  const text = PHRASES.reduce((so, [phrase, instead]) => so.replace(phrase, instead), message);
  return text.replace(FLAG, (match, option) => (option ? spell(option) : match));
}
