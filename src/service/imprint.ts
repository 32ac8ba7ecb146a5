import { hash, randomUUID } from "node:crypto";
import type { Caller } from "../core/api.ts";
import { isIncidental, pick, type Variables } from "../core/variables.ts";

const PLAIN =
  /^(PATH|HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LC_\w+|DEPUTY_PI|PI_(CODING_AGENT_DIR|PACKAGE_DIR|OFFLINE))$/;

/** The environment that a run works in. It lives in memory only. */
export interface Environment {
  caller: Caller;
  /** The part of `--env` that looks secret. */
  secrets: Variables;
  /** The names of variables that a crash took away. */
  lost?: string[];
}

/**
 * What is stored of an environment, so that its run can go on after the service has died: a few harmless values, and of
 * the others only enough to recognise them when a caller brings them again.
 */
export interface Imprint {
  plain: Variables;
  pi?: string;
  salt: string;
  digests: Variables;
}

/** Short on purpose: it tells one value from another, and matches too many to confirm a guess at a password. */
const digestOf = (salt: string, value: string): string => hash("sha256", salt + value).slice(0, 5);

export function imprintOf({ caller, secrets }: Environment): Imprint {
  const salt = randomUUID();
  const hidden = { ...pick(caller.env, (name) => !PLAIN.test(name) && !isIncidental(name)), ...secrets };
  return {
    plain: pick(caller.env, (name) => PLAIN.test(name)),
    pi: caller.pi,
    salt,
    digests: Object.fromEntries(Object.entries(hidden).map(([name, value]) => [name, digestOf(salt, value)])),
  };
}

/** Takes from `offered` the very values that the run had, and no others: it never works with another caller's keys. */
export function restore(imprint: Imprint, offered: Variables): { env: Variables; missing: string[] } {
  const found = pick(offered, (name, value) => imprint.digests[name] === digestOf(imprint.salt, value));
  return {
    env: { ...imprint.plain, ...found },
    missing: Object.keys(imprint.digests).filter((name) => !(name in found)),
  };
}
