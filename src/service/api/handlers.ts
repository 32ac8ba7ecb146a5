import { loadConfig } from "../../config/config.ts";
import { configPathsOf } from "../../config/config-paths.ts";
import { parentLimitsOf } from "../../config/owner.ts";
import { listAgents } from "../../config/planning.ts";
import { cleanWithReserve } from "../cleanup/clean.ts";
import { OwnerCheckpoints } from "../landing/owner-checkpoints.ts";
import { reserve } from "../workspaces/reservations.ts";
import type { Handlers } from "./call.ts";
import { cancel } from "./cancel.ts";
import { doctor } from "./doctor.ts";
import { fleet, trends } from "./fleet.ts";
import { draft, get, glance, list, members, outstanding, processes } from "./inspect.ts";
import { diff, land } from "./land.ts";
import { models, preset, recordVerdict } from "./models.ts";
import { ownerSetup } from "./owner-setup.ts";
import { changePool, pools } from "./pools.ts";
import { preview, previewMap } from "./preview.ts";
import { resume } from "./resume.ts";
import { reserveSchema, validate } from "./schemas.ts";
import { map, start, startGroup } from "./start.ts";
import { steer } from "./steer.ts";
import { wait } from "./wait.ts";
import { watch } from "./watch.ts";
import { wrap } from "./wrap.ts";

/** The calls that change something, and so must be finished before the service gives up its store. */
export const WRITING_HANDLERS = {
  ...{ start, startGroup, map, steer, resume, diff, land },
  reserve(parts, { key, settings }, { caller }) {
    const { name, ...rest } = validate(reserveSchema, settings);
    return reserve(parts, caller, key, name, rest);
  },
  clean: (parts, settings, { caller }) => cleanWithReserve(parts, caller, settings),
  checkpoint: (parts, { label }, { caller }) => new OwnerCheckpoints(parts, caller).take(label),
  restore: (parts, { id, dryRun }, { caller }) => new OwnerCheckpoints(parts, caller).restore(id, dryRun === true),
} satisfies Partial<Handlers>;

/** The handler of each call in `core/protocol/api.ts`, apart from those about the service itself and those of plugins. */
export const HANDLERS = {
  ...WRITING_HANDLERS,
  ...{ preview, previewMap, wait, watch, wrap, cancel },
  ...{ get, list, glance, outstanding, members, draft, processes, fleet, trends },
  ...{ models, recordVerdict, preset, pools, changePool, ownerSetup, doctor },
  checkpoints: (parts, _params, { caller }) => new OwnerCheckpoints(parts, caller).list(),
  stats: ({ history }) => history.stats(),
  agents: ({ paths }, _params, { caller }) => listAgents(configPathsOf(paths.agentDir, caller)),
  parentLimits: ({ paths }, _params, { caller }) =>
    parentLimitsOf(loadConfig(configPathsOf(paths.agentDir, caller)).config, caller.isOwner),
} satisfies Partial<Handlers>;
