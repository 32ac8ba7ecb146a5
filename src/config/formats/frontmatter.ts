import { parseDocument } from "yaml";
import { DeputyError } from "../../core/errors.ts";

export interface Frontmatter {
  /** In file order. A key can occur twice. */
  entries: [key: string, value: unknown][];
  /** The head, and what would be in it too if its closing line is really a rule inside a description. */
  doubtful: string;
  body: string;
}

const OPENING = /^(?:\s|<!--.*?-->)*---[ \t]*\n/s;
const CLOSING = /^---+[ \t]*$/m;
const KEY_LINE = /^["']?([A-Za-z][\w -]{0,40}?)["']?[ \t]*:(.*)$/;

/** Undefined for a file with no frontmatter. `isKey` tells keys from prose in a head that is not valid YAML. */
export function parseFrontmatter(source: string, isKey: (key: string) => boolean): Frontmatter | undefined {
  const text = source.replace(/\r\n?/g, "\n");
  const opening = OPENING.exec(text);
  if (!opening && /^---[ \t]*\n[\w-]+:/m.test(text))
    throw new DeputyError("its frontmatter is not at the top of the file.");
  if (!opening) return undefined;
  const rest = text.slice(opening[0].length);
  const closing = CLOSING.exec(rest);
  if (!closing) throw new DeputyError("its frontmatter has no closing --- line.");
  const head = rest.slice(0, closing.index);
  const body = rest.slice(closing.index + closing[0].length).trim();

  const whole = readYaml(head);
  const isMapping = typeof whole === "object" && whole !== null && !Array.isArray(whole);
  return {
    entries: isMapping ? Object.entries(whole) : readLoosely(head, isKey),
    doubtful: head + body.slice(0, CLOSING.exec(body)?.index ?? 0),
    body,
  };
}

function readYaml(text: string): unknown {
  try {
    const document = parseDocument(text, { logLevel: "silent" });
    return document.errors.length === 0 ? document.toJS() : undefined;
  } catch {
    return undefined;
  }
}

/** Real files hold `description: Use when: x` and unindented dialogue. Each key is read alone, so one bad value spoils no other. */
function readLoosely(head: string, isKey: (key: string) => boolean): Frontmatter["entries"] {
  const blocks: { key: string; lines: string[] }[] = [];
  for (const line of head.split("\n")) {
    const [, key, value = ""] = KEY_LINE.exec(line) ?? [];
    const open = blocks.at(-1);
    const inProse = open?.key.toLowerCase() === "description";
    if (key !== undefined && (isKey(key) || !inProse)) blocks.push({ key, lines: [value] });
    else if (!line.startsWith("#")) open?.lines.push(line);
  }
  return blocks.map(({ key, lines }) => {
    const raw = lines.join("\n");
    const parsed = readYaml(`value: ${raw.replaceAll("\t", "  ")}`) as { value: unknown } | undefined;
    return [key, parsed && Object.keys(parsed).length === 1 ? parsed.value : raw.replace(/\s#.*/g, "").trim()];
  });
}
