import * as z from "zod";
import { nearest } from "../core/text/suggest.ts";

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
  const issue = innermost(error.issues[0]);
  const path = (issue?.path ?? []).filter((part) => typeof part !== "symbol");
  const message = (issue?.message ?? error.message).replace(/^Invalid (input|option): /, "");
  return { path: issue?.code === "unrecognized_keys" ? [...path, issue.keys[0] ?? ""] : path, message };
}

/** For a union, picks the issue of the branch whose type matched, because that one names the real mistake. */
function innermost(issue: z.core.$ZodIssue | undefined): z.core.$ZodIssue | undefined {
  if (issue?.code !== "invalid_union") return issue;
  const inner = issue.errors.flat().find(({ path, code }) => path.length > 0 || code === "unrecognized_keys");
  return inner ? innermost({ ...inner, path: [...issue.path, ...inner.path] }) : issue;
}
