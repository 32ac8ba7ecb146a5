import { type Git, type RawPath, readable } from "../git/git.ts";
import { withTempFolder } from "../git/trees.ts";
import { type Merge, storedText } from "./merge.ts";
import { type Difference, modeOf, type VersionStore } from "./versions.ts";

/** A file's text before and after a change. */
type Texts = (string | undefined)[];

const lineEndOf = (text = ""): string | undefined => {
  const ends = new Set(text.match(/\r?\n/g));
  return ends.size === 1 ? [...ends][0] : undefined;
};

/**
 * The forms that a change may have in a file that now holds `found`: with that file's line ends, and as git's filters
 * would check it out. The filters run only if `git` is given.
 */
export async function* formsOf(
  { path, from, to, store }: Difference & { store: VersionStore },
  found: string | undefined,
  git: Git | undefined,
): AsyncGenerator<Texts> {
  const texts = [from, to].map((version) => storedText(store, version));
  const [own, wanted] = [lineEndOf(texts.join("")), lineEndOf(found)];
  yield own && wanted ? texts.map((text) => text?.replaceAll(own, wanted)) : texts;
  if (!git || found === undefined) return;
  const converted = await Promise.all(texts.map((text) => text && checkedOut(git, path, text).catch(() => text)));
  if (converted[0] !== converted[1]) yield converted;
}

/** A text as it would be after a commit and a checkout. It is not stored in the user's repository. */
function checkedOut(git: Git, path: RawPath, text: string): Promise<string> {
  return withTempFolder(async (folder) => {
    const scratch = git.with({ GIT_OBJECT_DIRECTORY: folder });
    const id = await scratch.text(["hash-object", "-w", "--stdin", `--path=${readable(path)}`], text);
    const fromTop = `${await git.text(["rev-parse", "--show-prefix"])}${readable(path)}`;
    return (await scratch.bytes(["cat-file", "--filters", `--path=${fromTop}`, id])).toString("latin1");
  });
}

/** Makes a merge try each form of a change, so that line ends and filters alone cause no conflict. */
export function acrossForms(merge: Merge, git: Git | undefined): Merge {
  return async (edit, found) => {
    const { store } = edit;
    for await (const texts of formsOf(edit, storedText(store, found), git)) {
      const [from, to] = [edit.from, edit.to].map((version, side) =>
        texts[side] === undefined
          ? version
          : store.addBytes(Buffer.from(texts[side], "latin1"), modeOf(version).toString(8)),
      );
      const merged = await merge({ ...edit, from, to }, found);
      if (merged?.isClean) return merged;
    }
    return undefined;
  };
}
