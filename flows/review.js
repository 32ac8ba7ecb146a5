export const meta = {
  name: "review",
  description: "Reviews a change from four sides, and has a second worker try to refute each finding.",
  phases: [{ title: "Review" }, { title: "Refute" }],
};

// args: what to review, as text or as { target }.
const target = args?.target ?? (typeof args === "string" ? args : "the uncommitted work (git status, git diff HEAD)");
const ASPECTS = {
  results: "wrong results, unhandled errors and edge cases",
  safety: "lost data, leaked secrets, injection and races",
  contracts: "callers, documents and stored formats that it breaks",
  tests: "behaviour that no test would notice breaking, and tests that cannot fail",
};
const text = { type: "string" };
const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const FINDINGS = object({
  findings: { type: "array", items: object({ file: text, line: { type: "integer" }, fault: text, trigger: text }) },
});
const VERDICT = object({ refuted: { type: "boolean" }, reason: text });

const result = { confirmed: [], refuted: [], unchecked: [], unreviewed: [] };
const reviewed = await pipeline(
  Object.entries(ASPECTS),
  ([aspect, subject]) =>
    agent(
      `Review ${target}. Look only for ${subject}. Report a fault only with the input or the steps that trigger it. No findings is a good answer.`,
      { label: aspect, phase: "Review", agentType: "reviewer", schema: FINDINGS },
    ),
  async (review) => {
    await parallel(
      review.findings.map((finding) => async () => {
        const verdict = await agent(
          `A reviewer of ${target} makes the claim below. Try to refute it: read the code, and run the trigger if you can. It stands only if you fail.\n\n${JSON.stringify(finding)}`,
          { label: `${finding.file}:${finding.line}`, phase: "Refute", agentType: "reviewer", schema: VERDICT },
        );
        const list = !verdict ? result.unchecked : verdict.refuted ? result.refuted : result.confirmed;
        list.push({ ...finding, reason: verdict?.reason });
      }),
    );
  },
);
result.unreviewed = Object.keys(ASPECTS).filter((_, place) => reviewed[place] === null);

for (const list of [result.confirmed, result.refuted, result.unchecked])
  list.sort((a, b) => a.file.localeCompare(b.file) || a.line - b.line);
return result;
