import { createScanner, findNodeAtLocation, type Node, parseTree } from "jsonc-parser";
import { DeputyError } from "../core/errors.ts";

/**
 * Sets or removes one property, and leaves every other byte. jsonc-parser's `modify` reformats the neighbours, takes
 * their comments along, and can leave a lone comma.
 */
export function withProperty(text: string, path: string[], value: object | undefined): string {
  const tree = parseTree(text.replace(/^\ufeff/, " "), [], { allowTrailingComma: true });
  const node = tree && findNodeAtLocation(tree, path);
  const splice = (from: number, to: number, middle = ""): string => text.slice(0, from) + middle + text.slice(to);
  if (node && value) return splice(node.offset, endOf(node), JSON.stringify(value));
  if (node?.parent) return without(text, node.parent);
  if (!value) return text;

  const key = path.at(-1) ?? "";
  const holder = tree && findNodeAtLocation(tree, path.slice(0, -1));
  if (!holder && path.length > 1) return withProperty(text, path.slice(0, -1), { [key]: value });
  if (holder?.type !== "object")
    throw new DeputyError(`${path.at(-2) ?? "The config"} is not an object. Correct it first.`);
  const [first] = holder.children ?? [];
  const lead = first ? (/\r?\n[ \t]*$/.exec(text.slice(holder.offset, first.offset))?.[0] ?? " ") : " ";
  return splice(holder.offset + 1, holder.offset + 1, `${lead}"${key}": ${JSON.stringify(value)}${first ? "," : ""}`);
}

const endOf = (node: Node): number => node.offset + node.length;

function without(text: string, property: Node): string {
  const commaAfter = (node: Node | undefined): number | undefined => {
    if (!node) return undefined;
    const scanner = createScanner(text, true);
    scanner.setPosition(endOf(node));
    scanner.scan();
    return text[scanner.getTokenOffset()] === "," ? scanner.getTokenOffset() : undefined;
  };
  const comma = commaAfter(property) ?? commaAfter(property.parent?.children?.at(-2));
  const before = text.slice(0, property.offset);
  // After a line comment the line break must stay.
  const start = /\/\/.*\s*$/.test(before.slice(-300)) ? property.offset : before.trimEnd().length;
  const cuts = [[start, endOf(property)], ...(comma === undefined ? [] : [[comma, comma + 1]])];
  return cuts
    .sort(([a = 0], [b = 0]) => b - a)
    .reduce((rest, [from, to]) => rest.slice(0, from) + rest.slice(to), text);
}
