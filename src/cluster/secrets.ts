import { DeputyError } from "../core/errors.ts";
import type { Masker } from "../guard/secrets/masker.ts";
import { certainShapesIn } from "../guard/secrets/secret-shapes.ts";
import { isStartingWork } from "../workspace/git/branch.ts";
import type { Git } from "../workspace/git/git.ts";

export function refuseKnownSecrets(
  masker: Masker,
  text: string,
  what: string,
  cure = "Take it out, or run it on this machine.",
): void {
  // A guess by name or by randomness is no reason to refuse. The node masks those for its model.
  const known = masker.knownIn(text);
  const names = [...new Set((known.length > 0 ? known : certainShapesIn(text)).map(({ name }) => name))];
  if (names.length === 0) return;
  throw new DeputyError(
    `${what} holds the value of ${names.join(", ")}, and no secret may enter the cluster's queue. ${cure}`,
  );
}

export function refuseSecretVariables([name]: string[]): void {
  if (name)
    throw new DeputyError(
      `${name} looks secret, and no secret may enter the cluster's queue. Set it on the nodes instead.`,
    );
}

/** Looks at what `base` adds, if that is a commit of uncommitted work. */
export async function refuseUncommittedSecrets(masker: Masker, git: Git, base: string): Promise<void> {
  if (!isStartingWork(await git.text(["log", "-1", "--format=%s", "--no-show-signature", base]))) return;
  const patch = await git.text([
    "diff-tree",
    "-p",
    "-U0",
    "--text",
    "--root",
    "--no-commit-id",
    "--no-textconv",
    "--no-ext-diff",
    base,
  ]);
  for (const file of `\n${patch}`.split("\ndiff --git ")) {
    const [head = "", ...lines] = file.split("\n");
    const added = lines.filter((jobs) => jobs.startsWith("+")).join("\n");
    const name = masker.mask(head.replace(/^.* "?b\/|"$/g, ""));
    refuseKnownSecrets(masker, added, `The uncommitted work in ${name}`, "Take it out, or have git ignore the file.");
  }
}
