import type { Command } from "commander";

const EXAMPLES = `
run "why does the login test fail?"
run --no-tools "summarise this" @build.log
run --worktree --verify "npm test" --name jitter "add jitter to the retries"
run --on gpu "train for one epoch and report the loss"
map --agent reviewer "review {}" src/*.ts
map --rewrite --name docs "add doc comments" src/*.ts
flow
flow review --max-cost 2
flow audit.js --args '{"folder":"src"}' --name audit --bg
resume jitter "now add a test for it"
wait jitter --timeout 5m
wait --all
status --all --json
status --here --unapplied
show jitter
logs jitter -f
steer jitter "leave the tests alone"
wrap jitter
cancel jitter docs
diff jitter
diff jitter --stat
apply jitter
apply jitter docs --verify "npm test" --resolve --commit
undo jitter
discard jitter
reserve exp-7 --env HYPOTHESIS="wider layers"
clean --older-than 7d --dry-run
clean jitter --discard
pools --json
pools set 'groq/*' --requests 4
pools clear
pools reset 'groq/*'
preset local
stats --json
watch --here --timeout 10m
agents --json
models --json
bench --models cheap --timeout 30s
doctor --json
service status
service stop
setup claude
setup codex --dry-run
mcp
ui --no-open
node --url redis://10.0.0.5:6379 --runs 4 --label gpu
nodes --json
drive --run-folder=runs/1 --prompt-file=task.md --wall-seconds=600 --turn-cap=40
completions bash >> ~/.bashrc
demo
`
  .trim()
  .split("\n");

export function addExamples(parent: Command, path = ""): void {
  for (const command of parent.commands) {
    const own = `${path}${command.name()} `;
    const lines = EXAMPLES.filter((example) => `${example} `.startsWith(own)).map((example) => `  deputy ${example}`);
    if (lines.length > 0) command.addHelpText("after", `\nExamples:\n${lines.join("\n")}`);
    addExamples(command, own);
  }
}
