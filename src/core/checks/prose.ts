/** A program's name is seldom a capitalised word, or in a script that has no capitals. */
const OPENS_SENTENCE =
  /^(?!(Rscript|Xvfb|Xvnc|Unity|Godot)$)(\p{Lu}\p{Ll}+(['-]\p{Ll}+)?[,:]?|\p{Lo}[^/=]*|confirm|ensure|verify)$/u;
/** Words that sentences have and commands seldom do. */
const SENTENCE_WORD = /^(passes|succeeds|fails|works|compiles|\w+n't)[,.:]?$/;
/** In a sentence, more follows these. Last, or before a flag, they are names, as in `manage.py test returns`. */
const INNER_WORD =
  /^(the|an|that|whether|each|every|is|are|has|have|does|must|should|no|not|still|sure|and|of|shows|returns|exits)[,:]?$/;
/** What follows a flag, a comparison, a redirection, `cd` or `npm run` is a value. */
const BEFORE_VALUE = /(^cd| run|(^| )[-=!<>]\S*)$/;
const ENDS_SENTENCE = /\s(pass|passed|passing|green|[a-z]{2,}\.)$/;
/** The arguments of these may be any words. */
const TAKES_TEXT = /^(echo|printf|for|case|:)$/;
/** With these, one such word may be a pattern or a script's own argument. */
const TAKES_WORD = /^(! )?((git )?[ef]?grep |rg |ag |\.{0,2}\/|\w+=)|^\S+ (-|\S+\.\w+ )/;
const QUOTED = /"(?:[^"\\]|\\.)*"|(?<!\w)'[^']*'|`[^`]*`|\$\([^)]*\)/gs;

const CONFIRM = "(?:confirm|check|ensure|verify|make sure)(?: that)?";
const PASSES = "(?:should |must |still )?(?:pass(?:es)?|succeeds?|exits? (?:with )?0)";
/** A single word that passes may be a test's name, so it counts only after "run". */
const ASKS_TO_PASS = [
  `run:? \`([^\`]+)\`(?: and ${CONFIRM} (?:it|they|all tests) ${PASSES})?`,
  `(?:${CONFIRM} )?\`([^\` ]+ [^\`]+)\` ${PASSES}`,
  "`([^`]+)`",
].map((form) => new RegExp(`^${form}\\.?$`, "i"));

/** The command of a verification entry: the entry itself, or the one in backticks if all it asks is that this passes. */
export function commandOf(entry: string): string | undefined {
  const command = ASKS_TO_PASS.map((form) => form.exec(entry.trim())?.[1]).find(Boolean) ?? entry;
  return isProse(command) ? undefined : command;
}

/** Whether a verification entry is a sentence for a reader, and not a shell command. In doubt it is a command. */
export function isProse(entry: string): boolean {
  if (/^\s*(none|n\/a)\.?\s*$/i.test(entry)) return true;
  const opening = entry
    .replace(QUOTED, '""')
    .replace(/^\s*([-*]|\d+[.)])\s+/, "")
    .trim()
    .replace(/\s*[;&|#\n].*/s, "");
  const words = opening.split(/\s+/);
  const [first = "", second = ""] = words;
  if (OPENS_SENTENCE.test(first) && !second.startsWith("-")) return true;
  if (TAKES_TEXT.test(first)) return false;
  const isValue = (place: number): boolean => BEFORE_VALUE.test(words.slice(0, place).join(" "));
  const isSign = (word: string, place: number): boolean =>
    SENTENCE_WORD.test(word) || (INNER_WORD.test(word) && /^[^-]/.test(words[place + 1] ?? ""));
  const signs =
    words.filter((word, place) => isSign(word, place) && !isValue(place)).length +
    Number(ENDS_SENTENCE.test(opening) && !isValue(words.length - 1));
  return signs > (TAKES_WORD.test(opening) ? 1 : 0);
}
