import { DeputyError } from "../core/errors.ts";
import { didYouMean } from "../core/text/suggest.ts";

const JSON_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"];

/** Refuses a result schema with an unknown type. Validators ignore such a type, so a typo would accept any answer. */
export function checkResultSchema(schema: unknown, path = "schema"): void {
  if (typeof schema === "boolean") return;
  if (typeof schema !== "object" || schema === null || Array.isArray(schema))
    throw new DeputyError(`Bad ${path}: expected a JSON Schema object.`);
  const keywords = schema as Record<string, unknown>;
  const { type, properties, $defs, definitions, items, anyOf, oneOf, allOf } = keywords;
  if (path === "schema" && !(type ?? properties ?? anyOf ?? oneOf ?? allOf ?? keywords.enum ?? keywords.$ref)) {
    throw new DeputyError(
      'The schema says nothing about a shape. Give a JSON Schema, such as {"type": "object", "properties": {…}}.',
    );
  }
  const unknown = [type ?? []].flat().find((name) => !JSON_TYPES.includes(name as string));
  if (unknown !== undefined)
    throw new DeputyError(`Bad ${path}.type: "${unknown}".${didYouMean(String(unknown), JSON_TYPES)}`);
  const itemSchemas = Array.isArray(items) ? items : items && { items };
  const parts = [properties, $defs, definitions, anyOf, oneOf, allOf, itemSchemas];
  for (const [name, inner] of parts.flatMap((part) => Object.entries(part ?? {})))
    checkResultSchema(inner, `${path}.${name}`);
}
