/** Unicode keeps this character out of texts, for a program's own use. */
const MARK = "\uFDD0";
const PLACEHOLDER = new RegExp(`${MARK}(\\d+)${MARK}`, "g");

/** Texts that placeholders stand for during the conversion to Markdown, because the converter would alter them. */
export class VerbatimTexts {
  readonly #texts: string[] = [];

  placeholderFor(text: string): string {
    return `${MARK}${this.#texts.push(text) - 1}${MARK}`;
  }

  restore(markdown: string): string {
    return markdown.replace(PLACEHOLDER, (_placeholder, index) => this.#texts[index] ?? "");
  }
}

/** A row of at least `least` backticks that does not occur in `code`. */
export function fenceFor(code: string, least: number): string {
  return "`".repeat((code.match(/`+/g) ?? []).reduce((most, { length }) => Math.max(most, length + 1), least));
}
