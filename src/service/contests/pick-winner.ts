import { labelOf } from "../../core/run/run.ts";
import { formatList } from "../../core/text/text.ts";
import type { RunRecord } from "../runs/record.ts";
import { hasOwnChanges, hasPassed, isLive } from "./members.ts";

export interface Winner {
  winner: string;
  why: string;
}

const endOf = ({ status }: RunRecord): number => (status.state === "ended" ? status.endedAt : Infinity);
const scoreOf = ({ progress }: RunRecord): number => progress.score?.value ?? -Infinity;

/** The candidate that wins, or those that a judge has to choose among, or none. Undefined while it is too early to say. */
export function pickWinner(candidates: RunRecord[], hasJudge: boolean): Winner | RunRecord[] | undefined {
  const passed = candidates.filter(hasPassed).sort((a, b) => endOf(a) - endOf(b));
  const [first] = passed;
  const isRace = !hasJudge && first?.plan.score === undefined;
  // A check that passes already would otherwise make the candidate that does least the winner.
  const fastest = isRace && passed.find(hasOwnChanges);
  if (fastest) return { winner: fastest.id, why: "It was the first to pass." };
  if (candidates.some(isLive)) return undefined;
  if (!first) return [];
  if (isRace) return { winner: first.id, why: "It passed without changing anything, and no change passed." };
  if (hasJudge)
    return passed.length > 1
      ? candidates.filter(hasPassed)
      : { winner: first.id, why: "No other candidate passed, so the judge was not asked." };

  const best = Math.max(...passed.map(scoreOf));
  const [winner = first, ...tied] = passed.filter((one) => scoreOf(one) === best);
  const tie = tied.length > 0 ? ` So does ${formatList(tied.map(labelOf))}, which ended later.` : "";
  return { winner: winner.id, why: `It has the highest score, ${best}.${tie}` };
}
