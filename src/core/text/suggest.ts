import leven from "leven";

/** The candidate that `word` is most likely a misspelling of. */
export function nearest(word: string, candidates: Iterable<string>, maxEdits = Infinity): string | undefined {
  const wanted = word.slice(0, 100).toLowerCase();
  let best: string | undefined;
  let fewestEdits = maxEdits + 1;
  for (const candidate of candidates) {
    const edits = leven(wanted, candidate.toLowerCase());
    if (edits < fewestEdits) [best, fewestEdits] = [candidate, edits];
  }
  return best;
}

/** A sentence to append to an error, or nothing when no candidate comes close. */
export function didYouMean(word: string, candidates: Iterable<string>): string {
  const best = nearest(word, candidates, Math.max(2, Math.floor(word.length / 3)));
  return best === undefined ? "" : ` Did you mean "${best}"?`;
}
