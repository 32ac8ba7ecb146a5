import type { Command } from "commander";
import { connect } from "../../client/index.ts";
import { print } from "../output.ts";

const BASH = `_deputy() { COMPREPLY=($(deputy completions words -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)); }
complete -o default -F _deputy deputy`;

/** Each script asks Deputy for the words, so it never goes out of date. Without any, the shell offers files. */
const SCRIPTS: Record<string, string> = {
  bash: BASH,
  zsh: `_deputy() {
  local -a found=(\${(f)"$(deputy completions words -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _deputy deputy`,
  fish: `complete -c deputy -a '(deputy completions words -- (commandline -opc)[2..] (commandline -ct | string collect -a) 2>/dev/null)'`,
};

export function addCompletionsCommand(program: Command): void {
  program
    .command("completions")
    .description("print the completion script for a shell")
    .argument("<shell>", "bash, zsh or fish")
    .allowExcessArguments()
    .action(async (shell: string, _flags: object, command: Command) => {
      if (shell === "words") print(await complete(program, command.args.slice(1)));
      else if (Object.hasOwn(SCRIPTS, shell)) print(SCRIPTS[shell] ?? "");
      else command.error(`There are no completions for ${shell}. Choose bash, zsh or fish.`);
    });
}

async function complete(program: Command, words: string[]): Promise<string[]> {
  const start = words.pop() ?? "";
  const command = words.reduce((at, word) => at.commands.find((next) => next.name() === word) ?? at, program);
  const found = await candidates(command, words.at(-1), start);
  // Names come from files, and a shell would expand some characters in them.
  return found.filter((word) => word.startsWith(start) && /^[\w@:./-]+$/.test(word));
}

async function candidates(command: Command, previous: string | undefined, start: string): Promise<readonly string[]> {
  const deputy = connect();
  const option = command.options.find(({ long, required }) => required && long === previous);
  const [argument] = command.registeredArguments;
  if (option?.long === "--agent") return (await deputy.agents()).agents.map(({ name }) => name);
  if (option?.long === "--model") return (await deputy.models()).map(({ model }) => model);
  if (!option && start.startsWith("-")) return [...command.options.flatMap(({ long }) => long ?? []), "--help"];
  if (option ? option.long === "--after" : argument?.name() === "run")
    return [...new Set((await deputy.glance({ recent: 50 })).map((run) => run.batch ?? run.name ?? run.id))];
  return option ? (option.argChoices ?? []) : (argument?.argChoices ?? command.commands.map((next) => next.name()));
}
