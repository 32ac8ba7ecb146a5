import * as z from "zod";
import { strictObject } from "../../../config/strict-object.ts";
import { DeputyError } from "../../../core/errors.ts";
import { combined, type Landing } from "../../../core/protocol/landing.ts";
import { formatList, withoutBinaryPatches } from "../../../core/text/text.ts";
import { maskerFor } from "../../../guard/secrets/masker.ts";
import { descendantsOf, isLive } from "../../contests/members.ts";
import { withBases } from "../../flows/flow-view.ts";
import { diffAll, landingLabelOf } from "../../landing/ended-runs.ts";
import { applyAll, type QueueParts, undoAll } from "../../landing/queue.ts";
import { changedIdsOf, type Handler, isGroup } from "../call.ts";
import { validate, word } from "../schemas.ts";

const flag = z.boolean();
const applySchema = strictObject({
  force: flag,
  verify: z.array(word),
  resolve: flag,
  markers: flag,
  commit: flag,
}).partial();

export const diff: Handler<"diff", "runs" | "workspaces" | "paths"> = async (parts, params, { origin, caller }) => {
  const { run, stat, masked } = params;
  const { runs } = parts;
  const named = changedIdsOf(runs, [run], origin);
  const record = runs.store.groups.find(run, origin) ? undefined : runs.find(run, origin);
  const ids = record?.plan.flow ? withBases(runs, record, named).map(({ id }) => id) : named;
  const patch = await diffAll(parts, ids, record === undefined, stat);
  if (!masked) return patch.toString("base64");
  const masker = maskerFor(parts.paths.agentDir, parts.runs.find(run, origin).plan.cwd, {
    ...caller.env,
    ...caller.passed,
  });
  return Buffer.from(masker.mask(withoutBinaryPatches(String(patch)))).toString("base64");
};

export const land: Handler<"land", keyof QueueParts> = async (
  parts,
  { run, direction, settings = {}, key, isRetry },
  call,
) => {
  const { runs } = parts;
  const { groups } = runs.store;
  const references = [run ?? []].flat();
  if (direction === "undo") {
    if (run === undefined) return await undoLast(parts, call.origin);
    const ids = references.flatMap((reference) => {
      const group = groups.find(reference, call.origin);
      return group ? groups.allRuns(group) : runs.find(reference, call.origin).id;
    });
    // Whichever of a contest's candidates was applied is taken back, and all that a flow has landed.
    const withMembers = (id: string): string[] => {
      const members = descendantsOf(runs, runs.get(id)).filter((member) => !isLive(member));
      return [...members.sort((a, b) => a.progress.lastEventAt - b.progress.lastEventAt).map((one) => one.id), id];
    };
    return undoAll(parts, [...new Set(ids.flatMap(withMembers))]);
  }

  const wanted = validate(applySchema, settings);
  const clash =
    wanted.markers && (["resolve", "commit", "verify"] as const).find((key) => [wanted[key] || []].flat().length > 0);
  if (clash) throw new DeputyError(`--markers leaves conflicts in your files, so it cannot go with --${clash}.`);
  const named = new Set(
    changedIdsOf(
      runs,
      references.filter((reference) => !isGroup(runs, reference, call.origin)),
      call.origin,
    ),
  );
  const ids = [...new Set(changedIdsOf(runs, references, call.origin))];
  return applyAll(parts, { ids, named }, { ...wanted, ...call, key, isRetry });
};

async function undoLast(parts: QueueParts, origin: string): Promise<Landing> {
  const { ids = [] } = parts.settings.get("last-landing", origin) ?? {};
  const applied = ids
    .flatMap((id) => parts.runs.lookUp(id) ?? [])
    .filter(({ changeSet }) => changeSet?.state === "applied");
  if (applied.length === 0)
    throw new DeputyError("The last apply in this project has left nothing to undo. Name the run to undo.");
  const notes = [`The last apply was of ${formatList(applied.map(landingLabelOf))}.`];
  return combined([
    await undoAll(
      parts,
      applied.map(({ id }) => id),
    ),
    { notes },
  ]);
}
