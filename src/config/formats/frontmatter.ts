import { parseDocument } from "yaml";
import { DeputyError } from "../../core/errors.ts";

export interface Frontmatter {
  /** In file order. A key can occur twice. */
  entries: [key: string, value: unknown][];
  /** The header, plus the body up to its next `---`, in case the first `---` was only a rule inside a description. */
  possibleHeader: string;
  body: string;
}

const OPENING = /^(?:\s|<!--.*?-->)*---[ \t]*\n/s;
const CLOSING = /^---+[ \t]*$/m;
const KEY_LINE = /^["']?([A-Za-z][\w -]{0,40}?)["']?[ \t]*:(.*)$/;

/** Returns undefined without frontmatter. `isKey` tells keys from prose in a header that is not valid YAML. */
export function parseFrontmatter(source: string, isKey: (key: string) => boolean): Frontmatter | undefined {
  const text = source.replace(/\r\n?/g, "\n");
  const opening = OPENING.exec(text);
  if (!opening && /^---[ \t]*\n[\w-]+:/m.test(text))
    throw new DeputyError("its frontmatter is not at the top of the file.");
  if (!opening) return undefined;
  const rest = text.slice(opening[0].length);
  const closing = CLOSING.exec(rest);
  if (!closing) throw new DeputyError("its frontmatter has no closing --- line.");
  const header = rest.slice(0, closing.index);
  const body = rest.slice(closing.index + closing[0].length).trim();

  const whole = readYaml(header);
  const isMapping = typeof whole === "object" && whole !== null && !Array.isArray(whole);
  return {
    entries: isMapping ? Object.entries(whole) : parseKeyByKey(header, isKey),
    possibleHeader: header + body.slice(0, CLOSING.exec(body)?.index ?? 0),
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

/** Real files hold invalid YAML such as `description: Use when: x`. One bad value must not spoil the other keys. */
function parseKeyByKey(header: string, isKey: (key: string) => boolean): Frontmatter["entries"] {
  const blocks: { key: string; lines: string[] }[] = [];
  for (const line of header.split("\n")) {
    const [, key, value = ""] = KEY_LINE.exec(line) ?? [];
    const open = blocks.at(-1);
    const inDescription = open?.key.toLowerCase() === "description";
    if (key !== undefined && (isKey(key) || !inDescription)) blocks.push({ key, lines: [value] });
    else if (!line.startsWith("#")) open?.lines.push(line);
  }
  return blocks.map(({ key, lines }) => {
    const raw = lines.join("\n");
    const parsed = readYaml(`value: ${raw.replaceAll("\t", "  ")}`) as { value: unknown } | undefined;
    return [key, parsed && Object.keys(parsed).length === 1 ? parsed.value : raw.replace(/\s#.*/g, "").trim()];
  });
}
