import type { ParentLimits } from "../core/protocol/setup.ts";
import type { Config } from "./config.ts";

export function asksForOwner({ orchestrator, composition }: Config): boolean {
  return orchestrator !== undefined || composition?.strategy !== undefined;
}

/** An owner does most work itself, so its default limits are lower. */
export function parentLimitsOf(config: Config, isOwner: boolean | undefined): ParentLimits {
  const { composition, defaultTimeoutMs, maxTimeoutMs, checkIntervalMs, maxOutputBytes } = config;
  const { maxDelegationsPerTurn = isOwner ? 4 : 32, maxParallel = isOwner ? 3 : 32 } = composition ?? {};
  // A flow must not be a way round a limit that the user has chosen.
  const maxFlowSteps = isOwner || composition?.maxDelegationsPerTurn !== undefined ? maxDelegationsPerTurn : 1000;
  return {
    maxDelegationsPerTurn,
    maxFlowSteps,
    maxParallel,
    defaultTimeoutMs,
    maxTimeoutMs,
    checkIntervalMs,
    maxOutputBytes,
  };
}

export function usesRtk(config: Config, isOwner: boolean | undefined): boolean {
  return config.rtk ?? (isOwner === true || asksForOwner(config));
}
