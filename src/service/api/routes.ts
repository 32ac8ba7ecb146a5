import { loadConfig } from "../../config/config.ts";
import { configPathsOf } from "../../config/config-paths.ts";
import { parentLimitsOf } from "../../config/owner.ts";
import { listAgents } from "../../config/planning.ts";
import { rosterOf } from "../../config/roster.ts";
import type { Handlers } from "./call.ts";
import { idsOf } from "./call.ts";
import { cancel } from "./handlers/cancel.ts";
import { checkpoint, checkpoints, restore } from "./handlers/checkpoints.ts";
import { clean } from "./handlers/clean.ts";
import { doctor } from "./handlers/doctor.ts";
import { dismiss, fleet, searchTasks } from "./handlers/fleet.ts";
import { flow, flows, steps } from "./handlers/flows.ts";
import { draft, get, glance, list, members, outstanding, processes } from "./handlers/inspect.ts";
import { diff, land } from "./handlers/land.ts";
import { map } from "./handlers/map.ts";
import { models, preset, recordVerdict } from "./handlers/models.ts";
import { ownerSetup } from "./handlers/owner-setup.ts";
import { changePool, pools } from "./handlers/pools.ts";
import { preview, previewMap } from "./handlers/preview.ts";
import { reserve } from "./handlers/reserve.ts";
import { resolve } from "./handlers/resolve.ts";
import { resume } from "./handlers/resume.ts";
import { start, startGroup } from "./handlers/start.ts";
import { steer } from "./handlers/steer.ts";
import { trends } from "./handlers/trends.ts";
import { wait } from "./handlers/wait.ts";
import { stats, watch } from "./handlers/watch.ts";
import { wrap } from "./handlers/wrap.ts";

/** The calls that change something, and so must be finished before the service gives up its store. */
export const WRITING_HANDLERS = {
  ...{ start, startGroup, map, flow, steer, resume, reserve },
  ...{ diff, land, resolve, clean, checkpoint, restore },
} satisfies Partial<Handlers>;

/** The handler of each call in `core/protocol/api.ts`, apart from those about the service itself and those of plugins. */
export const HANDLERS = {
  ...WRITING_HANDLERS,
  ...{ preview, previewMap, wait, stats, watch, wrap, cancel },
  ...{ get, list, glance, outstanding, members, flows, steps, draft, processes },
  ...{ fleet, dismiss, searchTasks, trends },
  ...{ models, recordVerdict, preset, pools, changePool, ownerSetup, checkpoints, doctor },
  dialogs: ({ dialogs, runs }, params, { caller, origin }) =>
    dialogs.isEmpty ? [] : dialogs.showTo(caller.id, params.runs && idsOf(runs, params.runs, origin)),
  answerDialog: ({ dialogs }, { id, answer }) => dialogs.answer(id, answer) ?? null,
  agents: ({ paths, settings }, _params, { caller }) => {
    const where = configPathsOf(paths.agentDir, caller);
    return listAgents(where, settings.presetIn(where.cwd));
  },
  roster: ({ paths }, _params, { caller }) => rosterOf(paths.agentDir, caller),
  parentLimits: ({ paths }, _params, { caller }) =>
    parentLimitsOf(loadConfig(configPathsOf(paths.agentDir, caller)).config, caller.isOwner),
} satisfies Partial<Handlers>;
