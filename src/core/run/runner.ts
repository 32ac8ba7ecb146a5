/** The programs that can work a run. */
export const RUNNERS = ["pi", "codex", "claude"] as const;
export type Runner = (typeof RUNNERS)[number];
export type OtherRunner = Exclude<Runner, "pi">;

export const RUNNER_TITLES: Record<OtherRunner, string> = { codex: "Codex", claude: "Claude Code" };
export const OTHER_RUNNERS = Object.keys(RUNNER_TITLES) as OtherRunner[];

/** Stands for the model that the program itself would choose. */
const DEFAULT_MODEL = "default";

/** The `@` keeps the name apart from the models of a Pi provider that is also called codex or claude. */
export const runnerModel = (runner: OtherRunner, model = DEFAULT_MODEL): string => `@${runner}/${model}`;

/** Reads `@codex` and `@codex/MODEL`. Any other name has no runner. */
export function splitRunner(name = ""): { runner?: OtherRunner; model?: string } {
  const [, runner, level, model = level ? DEFAULT_MODEL + level : undefined] =
    /^@(codex|claude)(?:(:\w+)|\/(.+))?$/.exec(name) ?? [];
  const own = runner ? model : name;
  return { runner: runner as OtherRunner | undefined, model: own && own !== DEFAULT_MODEL ? own : undefined };
}

/** Each run is a process of a few hundred megabytes, and all draw on one subscription. */
export const RUNNER_POOLS: Record<string, { runs: number }> = Object.fromEntries(
  OTHER_RUNNERS.map((runner) => [runnerModel(runner, "*"), { runs: 4 }]),
);
