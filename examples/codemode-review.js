// A script for Pi's codemode: find the modules, review each side by side, and return only what needs attention.
const survey = await tools.delegate({
  agent: "explorer",
  task: "List this project's five most important source files: one path on each line, and nothing else.",
});
if (survey.outcome !== "done") throw new Error(`The survey ended as ${survey.outcome ?? survey.state}.`);

const files = survey.text.split("\n").filter((line) => line.trim() !== "");
if (files.length === 0) exit();
const reviews = await tools.delegate({
  agent: "reviewer",
  tasks: files.map((file) => ({ task: `Review ${file}. If you find no fault, answer only CLEAN.` })),
});

text(
  reviews
    .filter((review) => review.outcome !== "done" || review.text.trim() !== "CLEAN")
    .map(({ task, jobId, state, outcome, text }) => ({ task, jobId, outcome: outcome ?? state, text })),
);
