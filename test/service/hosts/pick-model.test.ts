import { expect, test } from "vitest";
import { pickBySpelling, pickOfFamily } from "../../../src/service/hosts/pick-model.ts";

const at = (provider, ids) => ids.split(" ").map((id) => `${provider}/${id}`);
const ANTHROPIC = at(
  "anthropic",
  "claude-3-7-sonnet-latest claude-sonnet-4-20250514 claude-sonnet-4-5-20250929 claude-sonnet-4-5",
);
const GATEWAY = at(
  "gate",
  "~anthropic/claude-sonnet-latest anthropic/claude-sonnet-4.5 anthropic/claude-sonnet-4.5:batch anthropic/claude-sonnet-4.6-fast",
);
const BEDROCK = at(
  "amazon-bedrock",
  "anthropic.claude-sonnet-4-5-20250929-v1:0 eu.anthropic.claude-sonnet-4-5-20250929-v1:0 us.anthropic.claude-sonnet-4-5-20250929-v1:0 us.anthropic.claude-sonnet-4-20250514-v1:0",
);

test.each([
  [ANTHROPIC, undefined, "anthropic/claude-sonnet-4-5"],
  [GATEWAY, undefined, "gate/anthropic/claude-sonnet-4.5"],
  [[...BEDROCK, ...GATEWAY, ...ANTHROPIC], "openai/gpt", "anthropic/claude-sonnet-4-5"],
  [[...ANTHROPIC, ...at("copilot", "claude-sonnet-4")], "copilot/gpt", "copilot/claude-sonnet-4"],
  [BEDROCK, undefined, BEDROCK[2]],
  [BEDROCK, "amazon-bedrock/eu.anthropic.claude-opus-5", BEDROCK[1]],
  [at("a", "claude-sonnet-4-9 claude-sonnet-4-10 claude-opus-5"), undefined, "a/claude-sonnet-4-10"],
  [at("a", "Claude-Sonnet-4-thinking"), undefined, "a/Claude-Sonnet-4-thinking"],
  [at("local", "qwen3-27b-claude-4-sonnet-distilled sonnets"), undefined, undefined],
])("sonnet is the newest plain one, at the caller's provider if it has one (%#)", (models, callers, expected) => {
  expect(pickOfFamily("sonnet", models, callers)).toBe(expected);
});

test.each([
  ["Anthropic:Claude-Sonnet-4.5", undefined, "anthropic/claude-sonnet-4-5"],
  ["anthropic/claude-sonnet-4-5-20250929", "b", "anthropic/claude-sonnet-4-5-20250929"],
  ["claude-sonnet-4", undefined, "anthropic/claude-sonnet-4-20250514"],
  ["twin", "B", "b/twin"],
  ["a/twin", "b", "a/twin"],
  ["twin", "c", undefined],
  ["anthropic/claude-sonnet-4.6-fast", "gate", undefined],
])("%s, preferring %s, is %s", (name, provider, expected) => {
  expect(pickBySpelling(name, [...ANTHROPIC, ...GATEWAY, "a/twin", "b/twin"], provider)).toBe(expected);
});
