import * as z from "zod";
import { nearest } from "../core/suggest.ts";

/** An object that refuses unknown keys, naming the nearest valid one. */
export function strictObject<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? `unknown key. Did you mean "${nearest(issue.keys[0] ?? "", Object.keys(shape))}"?`
        : undefined,
  });
}

/** The first thing wrong with a value: where it is, and what to say about it. */
export function firstProblem(error: z.ZodError): { path: (string | number)[]; message: string } {
  const [issue] = error.issues;
  const path = (issue?.path ?? []).filter((part) => typeof part !== "symbol");
  const message = (issue?.message ?? error.message).replace(/^Invalid (input|option): /, "");
  return { path: issue?.code === "unrecognized_keys" ? [...path, issue.keys[0] ?? ""] : path, message };
}
