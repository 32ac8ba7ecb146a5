import type { ExtensionAPI, ExtensionContext, SessionEntry } from "@earendil-works/pi-coding-agent";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { CheckpointListing } from "../../core/protocol/setup.ts";
import type { Change } from "../../core/run/run.ts";
import { oneLine, plural } from "../../core/text/text.ts";
import type { ParentSession } from "../parent-session.ts";
import { commandRegistrar } from "../register-command.ts";

const ENTRY = "deputy-checkpoint";
const LISTED = 20;

/** Null marks a turn whose checkpoint failed, so that an undo does not reach back to the turn before. */
function checkpointIn(entry: SessionEntry): CheckpointListing | null | undefined {
  return entry.type === "custom" && entry.customType === ENTRY ? (entry.data as CheckpointListing | null) : undefined;
}

const isMarker = (entry: SessionEntry): boolean => checkpointIn(entry) !== undefined;
const isPrompt = (entry: SessionEntry): boolean => entry.type === "message" && entry.message.role === "user";

/** The checkpoint of the files as they were before a prompt. */
function checkpointBefore({ sessionManager }: ExtensionContext, id: string): CheckpointListing | null | undefined {
  const marker = sessionManager.getBranch(id).findLast(isMarker);
  return marker && checkpointIn(marker);
}

/** The checkpoint of the files as an entry's turn left them: the first one among its descendants. */
function checkpointAfter({ sessionManager }: ExtensionContext, id: string): CheckpointListing | null | undefined {
  const descendants = new Set([id]);
  for (const entry of sessionManager.getEntries()) {
    if (!descendants.has(entry.parentId ?? "")) continue;
    if (isMarker(entry)) return checkpointIn(entry);
    descendants.add(entry.id);
  }
  return undefined;
}

function checkIdle(ctx: ExtensionContext): void {
  if (!ctx.isIdle()) throw new DeputyError("A turn is under way. Stop it first.");
}

const namesOf = (changed: Change[]): string => oneLine(changed.map(({ path }) => path).join(", "), 300);

export function registerCheckpoints(pi: ExtensionAPI, parent: ParentSession, warn: (text: string) => void): void {
  let hasWarned = false;
  let isUndoing = false;

  const restore = async ({ id }: { id: string }): Promise<string> => {
    const { changed, conflicts, saved } = await parent.deputy.restore(id);
    if (conflicts.length > 0)
      throw new DeputyError(`Nothing was restored. These are in the way: ${conflicts.join(", ")}`);
    if (!saved) return "The files are as they were.";
    pi.appendEntry(ENTRY, { id: saved, label: "the files as this branch left them" });
    return `Restored ${plural(changed.length, "file")}: ${namesOf(changed)}\nTo get back what was there: /checkpoints ${saved}`;
  };

  const offerRestore = async (ctx: ExtensionContext, id: string, isBefore: boolean): Promise<void> => {
    if (!ctx.hasUI || isUndoing) return;
    const checkpoint = isBefore ? checkpointBefore(ctx, id) : checkpointAfter(ctx, id);
    if (!checkpoint) return;
    try {
      const { changed } = await parent.deputy.restore(checkpoint.id, { dryRun: true });
      if (changed.length === 0) return;
      const isWanted = await ctx.ui.confirm("Restore the files to that point too?", `This changes ${namesOf(changed)}`);
      if (isWanted) ctx.ui.notify(await restore(checkpoint));
    } catch (error) {
      warn(messageOf(error));
    }
  };

  // Use message_start, because it also fires for a queued prompt.
  pi.on("message_start", async ({ message }) => {
    if (message.role !== "user") return;
    const prompt =
      typeof message.content === "string"
        ? message.content
        : message.content.find((part) => part.type === "text")?.text;
    const checkpoint = await parent.deputy
      .checkpoint(`Before: ${prompt?.slice(0, 200) ?? "an image"}`)
      .catch((error) => {
        if (!hasWarned) warn(`There are no checkpoints here: ${messageOf(error)}`);
        hasWarned = true;
        return null;
      });
    pi.appendEntry(ENTRY, checkpoint);
  });
  pi.on("session_before_tree", async ({ preparation: { targetId } }, ctx) => {
    const target = ctx.sessionManager.getEntry(targetId);
    await offerRestore(ctx, targetId, target !== undefined && isPrompt(target));
  });
  pi.on("session_before_fork", ({ entryId, position }, ctx) => offerRestore(ctx, entryId, position === "before"));

  const register = commandRegistrar(pi, parent);
  register("undo", "Take back the last turn, and its changes to files", async (_line, ctx) => {
    checkIdle(ctx);
    const branch = ctx.sessionManager.getBranch();
    const start = branch.slice(0, Math.max(0, branch.findLastIndex(isPrompt))).findLastIndex(isMarker);
    const prompt = start < 0 ? undefined : branch.slice(start).find(isPrompt);
    const checkpoint = prompt && checkpointBefore(ctx, prompt.id);
    if (!prompt || !checkpoint) throw new DeputyError("There is no turn with a checkpoint to undo.");
    const message = await restore(checkpoint);
    isUndoing = true;
    await ctx.navigateTree(prompt.id, { summarize: false }).finally(() => {
      isUndoing = false;
    });
    // Pi reopens a session at its last entry, which would still be on the branch that was undone.
    pi.appendEntry("deputy-undone", {});
    return [message];
  });
  register(
    "checkpoints",
    "List this project's checkpoints, or restore the files of one: /checkpoints [ID]",
    async (line, ctx) => {
      if (line.trim() !== "") {
        checkIdle(ctx);
        return [await restore({ id: line.trim() })];
      }
      const lines = (await parent.deputy.checkpoints())
        .slice(0, LISTED)
        .map(({ id, at, label }) => `  ${id}  ${new Date(at).toLocaleString("sv").slice(0, 16)}  ${label}`);
      return lines.length > 0
        ? ["To restore the files of one: /checkpoints ID", ...lines]
        : ["There are no checkpoints yet."];
    },
  );
}
