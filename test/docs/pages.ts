import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../support/files.ts";

const FENCE = /^```(\w*)\n(.*?)^```$/gms;

/** Every Markdown page that a user or a contributor reads, with its fenced blocks and the prose around them. */
export const PAGES = globSync(["*.md", "{docs,examples,prompts,skills}/**/*.md"], { cwd: ROOT })
  .sort()
  .map((path) => {
    const text = readFileSync(join(ROOT, path), "utf8");
    const blocks = [...text.matchAll(FENCE)].map(([, language, code]) => ({ language, code }));
    return { path, text, blocks, prose: text.replace(FENCE, "") };
  });

export const pageAt = (path) => PAGES.find((page) => page.path === path);

export const matchesOf = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]);

export const isConfig = ({ code }) => code.startsWith("// deputy.json\n");
