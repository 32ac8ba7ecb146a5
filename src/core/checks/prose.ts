/** A program's name is seldom a capitalised word, or in a script that has no capitals. */
const OPENS_SENTENCE = /^(?!(Rscript|Xvfb|Xvnc|Unity|Godot)$)(\p{Lu}\p{Ll}+('\w+)?[,:]?|\p{Lo}[^/=]*)$/u;
/** Words that sentences have and commands seldom do. */
const SENTENCE_WORD =
  /^(the|an|that|whether|each|every|is|are|has|have|does|must|should|no|not|still|sure|and|of|passes|succeeds|fails|shows|returns|exits|works|compiles|\w+n't)[,.:]?$/;
const ENDS_SENTENCE = /\s(pass|passed|passing|green|[a-z]{2,}\.)$/;
/** The arguments of these may be any words. */
const TAKES_TEXT = /^(echo|printf|for|case|:)$/;
/** With these, one such word may be a pattern or a script's own argument. */
const TAKES_WORD = /^(! )?((git )?[ef]?grep |rg |ag |\.{0,2}\/|\w+=)|^\S+ (-|\S+\.\w+ )/;
const QUOTED = /"(?:[^"\\]|\\.)*"|(?<!\w)'[^']*'|`[^`]*`|\$\([^)]*\)/gs;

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
  // What follows a flag or a comparison is a value.
  const isValue = (place: number): boolean => /^[-=!]/.test(words[place - 1] ?? "");
  const signs =
    words.filter((word, place) => SENTENCE_WORD.test(word) && !isValue(place)).length +
    Number(ENDS_SENTENCE.test(opening) && !isValue(words.length - 1));
  return signs > (TAKES_WORD.test(opening) ? 1 : 0);
}
