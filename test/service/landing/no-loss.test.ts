import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { commitAll, contentsOf, filesHolding, git, writeFiles } from "../../support/files.ts";
import { bash, createWorld } from "../../support/world.ts";

const file = fc.constantFrom("tracked.txt", "src/tracked.txt", "untracked.txt", "ignored/local.txt");
const command = fc.oneof(
  fc
    .tuple(fc.constantFrom("echo $RANDOM >>", "echo $RANDOM >", "rm -f", "sed -i 1d", "chmod 600"), file)
    .map((words) => words.join(" ")),
  fc.constantFrom(
    ...["git reset --hard main", "git clean -fdx", "git add -A; git commit -m work", "git stash -u; git stash clear"],
    ...["rm -rf src ignored", "git checkout -B other", "git reflog expire --expire=now --all; git gc --prune=now"],
  ),
);
const userEdit = fc.record({ file, isFirst: fc.boolean() });
/** A worker's commands, each with what happens while it thinks of that command. */
const turns = fc.array(
  fc.record({
    command,
    before: fc.oneof({ arbitrary: userEdit, weight: 4 }, fc.constant("kill"), fc.constant(undefined)),
  }),
  { minLength: 1, maxLength: 3 },
);
const step = fc.oneof(
  {
    weight: 3,
    arbitrary: fc.record({
      turns,
      kind: fc.constantFrom({}, {}, { worktree: true }, { files: ["src", "untracked.txt"] }),
    }),
  },
  fc.record({ turns, verb: fc.constant("resume"), run: fc.nat() }),
  { weight: 2, arbitrary: fc.record({ verb: fc.constantFrom("apply", "undo"), run: fc.nat() }) },
  { weight: 2, arbitrary: fc.record({ edit: userEdit }) },
  fc.record({ verb: fc.constantFrom("commit", "kill") }),
);

test(
  "no sequence of edits, git commands, resumes, applies, undos and kills loses a line of the user's",
  async () => {
    let plan = [];
    let folder = "";
    let lines = null;
    const edit = ({ file: name, isFirst }) => {
      const old = existsSync(join(folder, name)) ? readFileSync(join(folder, name), "utf8") : "";
      lines.push(`user-${lines.length}-${folder}\n`);
      writeFiles(folder, { [name]: isFirst ? lines.at(-1) + old : old + lines.at(-1) });
    };
    const home = { ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n" };
    const world = await createWorld(
      async () => {
        const turn = plan.shift();
        if (turn?.before === "kill") {
          plan.unshift({ command: turn.command });
          await world.killService();
        } else if (turn?.before) edit(turn.before);
        return turn ? bash(turn.command) : "done";
      },
      { home },
    );

    let count = 0;
    let wholeUndos = 0;
    await fc.assert(
      fc.asyncProperty(fc.array(step, { minLength: 4, maxLength: 8 }), async (steps) => {
        [folder, lines] = [join(world.root, `case-${count++}`), []];
        writeFiles(folder, { ".gitignore": "ignored\n" });
        for (const name of ["tracked.txt", "src/tracked.txt"]) edit({ file: name });
        git(folder, "init", "-b", "main");
        commitAll(folder);
        for (const name of ["tracked.txt", "untracked.txt", "ignored/local.txt"]) edit({ file: name });
        const deputy = world.client({ cwd: folder });
        const runs = [];
        const missingFromFiles = () =>
          lines.filter((line) => !Object.values(contentsOf(folder)).join("").includes(line));

        for (const { turns: given = [], kind, verb, run: place = 0, edit: change } of steps) {
          plan = [...given];
          // The runs are kept in the order in which they last wrote.
          const [run] = /resume|apply/.test(verb) && runs.length > 0 ? runs.splice(place % runs.length, 1) : [];
          if (change) edit(change);
          else if (kind) runs.push(await deputy.run({ task: "t", ...kind }));
          else if (verb === "commit") commitAll(folder);
          else if (verb === "kill" && (await deputy.serviceStatus()).pid) await world.killService();
          else if (verb === "undo" && runs.length > 0) await deputy.undo(runs[place % runs.length]);
          else if (run) await (verb === "apply" ? deputy.apply(run) : deputy.wait(await deputy.resume(run, "more")));
          if (run) runs.push(run);
          const kept = (line) =>
            runs.some(
              ({ folder: own }) =>
                existsSync(join(own, "changes")) && filesHolding(join(own, "changes"), line).length > 0,
            );
          expect(missingFromFiles().filter((line) => !kept(line))).toEqual([]);
        }

        // Unless Deputy says that something stands in the way, undoing everything brings every line back.
        let isWhole = true;
        for (const run of runs.toReversed()) {
          const { conflicts, notes = [] } = await deputy.undo(run);
          isWhole &&= conflicts.length === 0 && !notes.some((note) => note.includes("stay"));
        }
        wholeUndos += Number(isWhole);
        if (isWhole) expect(missingFromFiles()).toEqual([]);
        git(folder, "fsck");
        rmSync(folder, { recursive: true });
      }),
      { numRuns: 20, endOnFailure: true },
    );
    expect(wholeUndos).toBeGreaterThan(count / 3);
  },
  5 * 60_000,
);
