import { Fragment, type VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { plural } from "../../core/text/text.ts";
import type { LineComment, PatchFile, PatchLine } from "../patch.ts";
import { useFetched } from "./data.ts";
import { highlightHunk, withControlsShown } from "./highlight.tsx";
import { Badge } from "./parts.tsx";

/** Files beyond this many lines start folded, and are drawn when they are opened. */
const LINES_AT_FIRST = 2000;
/** The browser lays out a block of lines only when it comes near the screen. */
const BLOCK_LINES = 100;

/** By `keyOf`. */
export type Comments = Record<string, LineComment>;

export interface Review {
  comments: Comments;
  setComments(change: (before: Comments) => Comments): void;
}

const keyOf = (path: string, { before, after, text }: PatchLine): string => JSON.stringify([path, before, after, text]);

/** `stamp` changes when the diff may have. With `review`, the user can comment on lines. */
export function Diff({ id, stamp, review }: { id: string; stamp: unknown; review?: Review }): VNode {
  const { value: files, failure } = useFetched<PatchFile[]>(`runs/${id}/diff`, stamp);
  const frame = useRef<HTMLDivElement>(null);
  if (!files && failure && !failure.isOverdue) return <p class="error">{failure.message}</p>;
  if (!files)
    return <p class="hint">Reading the diff…{failure && " A run that is being landed shows it afterwards."}</p>;
  let lines = 0;
  const show = (place: number): void => {
    const file = frame.current?.querySelectorAll("details")[place];
    file?.setAttribute("open", "");
    file?.scrollIntoView();
    file?.querySelector("summary")?.focus({ preventScroll: true });
  };
  return (
    <div class="diff" ref={frame}>
      {review && <OutdatedComments files={files} review={review} />}
      {files.length > 1 && (
        <p class="total">
          {plural(files.length, "file")} <Counts files={files} />
        </p>
      )}
      {files.length > 1 && (
        <ul class="files" aria-label="Files">
          {files.map((file, place) => (
            <li key={place}>
              <button type="button" onClick={() => show(place)}>
                <FileTitle file={file} />
              </button>
            </li>
          ))}
        </ul>
      )}
      {files.map((file, place) => {
        const size = file.hunks.reduce((sum, hunk) => sum + hunk.length, 0);
        const fits = lines + size <= LINES_AT_FIRST;
        if (fits) lines += size;
        return <File key={`${place} ${file.path}`} file={file} startsOpen={fits && size > 0} review={review} />;
      })}
    </div>
  );
}

/** A resume can move or change a line that has a comment. The comment is still sent, with the line as it was. */
function OutdatedComments({ files, review }: { files: PatchFile[]; review: Review }): VNode[] {
  const comments = Object.entries(review.comments);
  const isShown = ([key, { path, line }]: [string, LineComment]): boolean =>
    files.some(
      (file) =>
        file.path === path && file.hunks.flat().some((one) => one.text === line.text && keyOf(path, one) === key),
    );
  return comments
    .filter((comment) => !isShown(comment))
    .map(([key, { path, line }]) => (
      <div key={key} class="file outdated">
        <p>
          <Badge word="outdated" />{" "}
          <code>{withControlsShown(`${path}:${line.after ?? line.before}  ${line.text}`)}</code>
        </p>
        <CommentBox id={key} review={review} isNew={false} />
      </div>
    ));
}

function Counts({ files }: { files: PatchFile[] }): VNode | null {
  const [added, deleted] = (["added", "deleted"] as const).map((key) =>
    files.reduce((sum, file) => sum + file[key], 0),
  );
  if (!added && !deleted) return null;
  return (
    <small class="figure">
      <span class="receipt">+{added}</span> <span class="error">−{deleted}</span>
    </small>
  );
}

function FileTitle({ file }: { file: PatchFile }): VNode {
  const { path, oldPath, status, isBinary, isLeftOut, mode } = file;
  return (
    <>
      <Badge word={status} />
      <code>{withControlsShown(oldPath ? `${oldPath} → ${path}` : path)}</code>
      {isBinary && <Badge word="binary" />}
      {isLeftOut && <Badge word="too large" />}
      {mode && <small>mode {mode.slice(-3)}</small>}
      <Counts files={[file]} />
    </>
  );
}

function File({ file, startsOpen, review }: { file: PatchFile; startsOpen: boolean; review?: Review }): VNode {
  const { path, hunks, isBinary, isLeftOut } = file;
  const commented = Object.entries(review?.comments ?? {}).flatMap(([key, one]) => (one.path === path ? key : []));
  const [isOpen, setOpen] = useState(startsOpen || commented.length > 0);
  // Thousands of lines are too many to draw again for each letter of a comment.
  const drawn = useMemo(
    () => isOpen && hunks.map((lines, place) => <Hunk key={place} path={path} lines={lines} review={review} />),
    [hunks, isOpen, commented.join()],
  );
  const whyEmpty = isLeftOut
    ? 'It is too large for this page. "deputy diff" shows it.'
    : isBinary
      ? "A binary file is not shown."
      : "No line has changed.";
  return (
    <details class="file" open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <FileTitle file={file} />
      </summary>
      {drawn}
      {hunks.length === 0 && <p class="hint">{whyEmpty}</p>}
    </details>
  );
}

/** One line of a hunk is in the tab order, and the arrow keys reach the others. */
function moveAmongLines(event: KeyboardEvent & { currentTarget: HTMLElement }): void {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  const buttons = [...(event.currentTarget.closest(".diff")?.querySelectorAll<HTMLElement>(".gutter") ?? [])];
  buttons[buttons.indexOf(event.currentTarget) + step]?.focus();
  event.preventDefault();
}

function Hunk({ path, lines, review }: { path: string; lines: PatchLine[]; review?: Review }): VNode {
  const code = useMemo(() => highlightHunk(path, lines), [lines]);
  const [added, setAdded] = useState<string>();
  const comment = (line: PatchLine): void => {
    review?.setComments((before) => ({ [keyOf(path, line)]: { path, line, text: "" }, ...before }));
    setAdded(keyOf(path, line));
  };
  const rows = lines.map((line, place) => {
    const key = keyOf(path, line);
    const numbers = [line.before, line.after].map((number) => <span>{number}</span>);
    return (
      <Fragment key={place}>
        <div class={`code ${line.kind}`}>
          {review ? (
            <button
              type="button"
              class="gutter"
              tabIndex={place === 0 ? 0 : -1}
              aria-label={`Comment on ${line.after ? `line ${line.after}` : `the deleted line ${line.before}`} of ${path}`}
              onClick={() => comment(line)}
              onKeyDown={moveAmongLines}
            >
              {numbers}
            </button>
          ) : (
            <span class="gutter">{numbers}</span>
          )}
          <code>{code[place]}</code>
        </div>
        {review?.comments[key] && <CommentBox id={key} review={review} isNew={key === added} />}
      </Fragment>
    );
  });
  return (
    <>
      {(lines[0]?.after ?? 0) > 1 && <div class="hunk">⋯</div>}
      {Array.from({ length: Math.ceil(rows.length / BLOCK_LINES) }, (_, place) => {
        const block = rows.slice(place * BLOCK_LINES, (place + 1) * BLOCK_LINES);
        return (
          <div key={place} class="lines" style={{ "--lines": block.length }}>
            {block}
          </div>
        );
      })}
    </>
  );
}

function CommentBox({ id, review, isNew }: { id: string; review: Review; isNew: boolean }): VNode {
  const { comments, setComments } = review;
  const box = useRef<HTMLTextAreaElement>(null);
  useEffect(() => void (isNew && box.current?.focus()), [isNew]);
  const write = (text: string): void => setComments((all) => ({ ...all, [id]: { ...(all[id] as LineComment), text } }));
  return (
    <div class="comment">
      <textarea
        ref={box}
        rows={2}
        aria-label="Comment"
        placeholder="What should change here?"
        defaultValue={comments[id]?.text}
        onInput={({ currentTarget }) => write(currentTarget.value)}
      />
      <button type="button" onClick={() => setComments(({ [id]: _removed, ...others }) => others)}>
        Remove
      </button>
    </div>
  );
}
