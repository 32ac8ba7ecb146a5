export const meta = {
  name: "migrate",
  description: "Makes one change in each of many files, checks the changes together, and lands those that pass.",
  phases: [{ title: "Find" }, { title: "Migrate" }, { title: "Land" }],
};

// args: the task, or { task, files, verify }.
const { task, files: given, verify } = typeof args === "string" ? { task: args } : (args ?? {});
if (!task) throw new Error('Say what to change, as in: deputy flow migrate "replace moment with Temporal"');

async function findFiles() {
  const found = await agent(`List every file that this task has to change, by its path from here.\n\n${task}`, {
    label: "find the files",
    phase: "Find",
    agentType: "explorer",
    schema: { type: "object", properties: { files: { type: "array", items: { type: "string" } } }, required: ["files"] },
  });
  if (!found) throw new Error("The files could not be found. Give them in args.files.");
  return found.files;
}
const files = [...new Set([given ?? (await findFiles())].flat())];

phase("Migrate");
const runs = await pipeline(files, (file) =>
  deputy.run(`${task}\n\nDo this in ${file} only. Other workers have the other files.`, {
    label: file,
    agentType: "fixer",
    worktree: true,
    files: [file],
  }),
);

phase("Land");
const changed = runs.filter((run) => run?.outcome === "done" && run.changed?.length);
const { heldBack = [] } = changed.length > 0 ? await deputy.apply(changed, { verify, resolve: true }) : {};

const result = { landed: [], unchanged: [], left: [] };
for (const [place, file] of files.entries()) {
  const run = runs[place];
  const held = heldBack.find((one) => one.run === run?.id);
  if (held || run?.outcome !== "done")
    result.left.push({ file, run: run?.id, why: held?.detail.slice(-500) ?? run?.error ?? "Its step did not run." });
  else (changed.includes(run) ? result.landed : result.unchanged).push(file);
}
if (result.left.length > 0)
  throw new Error(`${result.landed.length} of ${files.length} files landed. These did not: ${JSON.stringify(result.left)}`);
return { landed: result.landed, unchanged: result.unchanged };
