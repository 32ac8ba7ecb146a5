export const meta = {
  name: "fix",
  description: "Sends in one fresh worker after another until the checks pass, and only then changes your files.",
  phases: [{ title: "Fix" }, { title: "Land" }],
};

// args: the command that must pass, or { verify, task, rounds }.
const { verify, task = "", rounds = 5 } = typeof args === "string" ? { verify: args } : (args ?? {});
if (!verify?.length) throw new Error('Name the check, as in: deputy flow fix "npm test"');
const checks = [verify].flat();

phase("Fix");
let base;
let failure = "";
for (let round = 1; round <= rounds; round++) {
  const run = await deputy.run(
    `Make these commands pass by mending the cause, and leave the tests as strict as they are:\n${checks.join("\n")}\n\n${task}\n\n${failure}`.trim(),
    { label: `round ${round}`, agentType: "fixer", worktree: true, base, verify: checks },
  );
  if (run.outcome === "done") {
    phase("Land");
    const landing = await deputy.apply(run);
    if (landing.heldBack) throw new Error(`The fix in run ${run.id} did not land: ${landing.heldBack[0].detail}`);
    return { rounds: round, changed: [...new Set(landing.changed.map(({ path }) => path))], summary: run.text };
  }
  if (run.endReason !== "verification-failed" && run.outcome !== "partial")
    throw new Error(`Run ${run.id} is ${run.outcome}: ${run.error}`);

  const output = run.verification.filter(({ exitCode }) => exitCode !== 0).map(({ tail }) => tail.slice(-2000));
  failure = `Another worker has tried, and your files hold its changes. It said:\n${run.text.slice(0, 2000)}\n\nThe checks then printed:\n${output.join("\n")}`;
  if (run.changed?.length) base = run;
  log(`Round ${round} did not get the checks to pass.`);
}
throw new Error(`The checks still fail after ${rounds} rounds. Your files are unchanged.`);
