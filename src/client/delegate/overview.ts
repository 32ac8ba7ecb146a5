import type { Run } from "../../core/run/run.ts";
import { statusOf } from "../../core/text/describe-run.ts";
import { oneLine, plural } from "../../core/text/text.ts";
import type { Deputy } from "../deputy.ts";
import { jsonBytesOf, largest, pageOf } from "./fit.ts";
import { describeAgent, describeModels, isUsable } from "./roster.ts";

const MOST_OPEN = 15;
const MODELS = { bytes: 1200, most: 15 };
/** For the line on the next page, and for the structured form's key. */
const SPARE_BYTES = 100;

const RARE_ARGUMENTS =
  "More arguments: name; base, a job whose files it starts from, even a failed one; setup, a command to run first in the worktree; with bestOf, models to try in turn, and score, a command whose highest number wins; with apply, verify; with a message to an ended run, a new model or verify.";

/** The ids of the runs that a parent has started, and of those among them whose result it has not had. */
export interface OwnRuns {
  all: string[];
  open: string[];
}

/** The result of a call without arguments: the parent's loose ends, and all that it can choose from. */
export async function overview(deputy: Deputy, own: OwnRuns | undefined, limit: number, offset = 0): Promise<string> {
  const openIds = own?.open ?? (await deputy.outstanding({ here: true }));
  const [{ agents, aliases }, models, preview, open, unapplied] = await Promise.all([
    deputy.roster(),
    // Without a working Pi there are no prices, and the rest is still of use.
    deputy.models().catch(() => []),
    deputy.preview("-").catch(() => undefined),
    deputy.glance({ runs: openIds.slice(-MOST_OPEN) }),
    deputy.list({ here: !own, unapplied: true }),
  ]);
  const line = (run: Run, more = ""): string =>
    `jobId ${run.id}${run.name ? ` (${run.name})` : ""} ${statusOf(run)}${more}: ${oneLine(run.task, 80)}`;
  // The parent knows a contest by its own id, which stands for its winner.
  const contests = await deputy.glance({ runs: unapplied.flatMap(({ group }) => group ?? []) });
  const work = unapplied
    .map((run) => contests.find(({ contest }) => contest?.winner === run.id) ?? run)
    .filter(({ id }) => own?.all.includes(id) ?? true);
  const titled = (title: string, lines: string[]): string[] => (lines.length > 0 ? [title, ...lines] : []);
  const head = [
    "Nothing was started: give task, tasks or jobId.",
    ...titled(
      `${own ? "Your runs" : "Runs in this project, yours or not,"} that are going or not yet collected:`,
      open.map((run) => line(run)),
    ),
    ...titled(
      `${own ? "Your unapplied work" : "Unapplied work in this project, yours or not"}, for action "diff", "apply" or "discard":`,
      work.toReversed().map((run) => line(run, `, ${plural(run.changed?.length ?? 0, "file")}`)),
    ),
    RARE_ARGUMENTS,
    describeModels(aliases, models, models, preview?.model, MODELS),
    "Agents, with their access and model:",
  ].filter(Boolean);
  const usable = agents.filter(isUsable);
  const fits = (text: unknown): boolean => jsonBytesOf(text) <= limit - SPARE_BYTES;
  const draft = (length: number): string => [...head, ...usable.map((one) => describeAgent(one, length))].join("\n");
  const whole = largest(500, draft, fits);
  const { text, next } = largest(
    limit,
    (length) => pageOf(whole, offset, length),
    (page) => fits(page.text),
  );
  return next ? `${text}\nFor the rest, call with offset ${next}.` : text;
}
