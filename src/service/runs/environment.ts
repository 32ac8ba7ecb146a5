import { hash, randomUUID } from "node:crypto";
import type { Caller } from "../../core/protocol/api.ts";
import type { ProjectLimits } from "../../core/run/plan.ts";
import { isIncidental, pick, type Variables } from "../../core/variables.ts";

const PLAIN =
  /^(PATH|HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LC_\w+|DEPUTY_PI|PI_(CODING_AGENT_DIR|PACKAGE_DIR|OFFLINE))$/;

/** The environment that a run works in. It lives in memory only. */
export interface Environment {
  caller: Caller;
  /** The part of `--env` that looks secret. */
  secrets: Variables;
  /** The names of variables that a crash took away. */
  lost?: string[];
  gate?: ExternalLimits;
}

/** Puts a run under limits that this service does not keep itself. */
export interface ExternalLimits {
  /** They take the place of the project's limits, and may change while the run works. */
  readonly limits: ProjectLimits;
  /** Called before each model request. False has it scheduled again. What it takes is given back when `over` aborts. */
  pass(model: string, over: AbortSignal): Promise<boolean>;
}

/**
 * What is stored of an environment, so that its run can go on after the service has died: a few harmless values, and of
 * the others only enough to recognise them when a caller brings them again.
 */
export interface EnvSnapshot {
  plain: Variables;
  pi?: string;
  salt: string;
  digests: Variables;
  /** The digests of `--env`. Release 0.1 put them among `digests`, in the place of the caller's own. */
  given?: Variables;
}

/** The digest is short on purpose. It tells one value from another, but matches too many to confirm a guessed password. */
const digestOf = (salt: string, value: string): string => hash("sha256", salt + value).slice(0, 5);

export function envSnapshotOf({ caller, secrets }: Environment): EnvSnapshot {
  const salt = randomUUID();
  const digestsOf = (variables: Variables): Variables =>
    Object.fromEntries(Object.entries(variables).map(([name, value]) => [name, digestOf(salt, value)]));
  return {
    plain: pick(caller.env, (name) => PLAIN.test(name)),
    pi: caller.pi,
    salt,
    digests: digestsOf(pick(caller.env, (name) => !PLAIN.test(name) && !isIncidental(name))),
    given: digestsOf(secrets),
  };
}

/** Takes from `offered` the very values that the run had, and no others: it never works with another caller's keys. */
export function recognised(digests: Variables, salt: string, offered: Variables): Variables {
  return pick(offered, (name, value) => digests[name] === digestOf(salt, value));
}
