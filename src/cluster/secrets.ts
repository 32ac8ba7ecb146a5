import { DeputyError } from "../core/errors.ts";
import type { Variables } from "../core/variables.ts";
import { Masker } from "../guard/masker.ts";
import { secretsAround, secretsIn } from "../guard/secrets.ts";

/** Knows the secrets that a local run in this folder would be kept from. */
export function maskerFor(agentDir: string, cwd: string, env: Variables): Masker {
  const masker = new Masker();
  masker.learn([...secretsIn(env), ...secretsAround({ agentDir, cwd, origin: cwd }, env)]);
  return masker;
}

export function refuseKnownSecrets(
  masker: Masker,
  text: string,
  what: string,
  cure = "Take it out, or run it on this machine.",
): void {
  const masked = masker.mask(text);
  if (masked === text) return;
  const names = masker.masksIn(masked).map(([mask]) => mask.slice("[secret:".length, -1));
  throw new DeputyError(
    `${what} holds the value of ${names.join(", ")}, and no secret may enter the cluster's queue. ${cure}`,
  );
}
