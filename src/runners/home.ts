import { randomUUID } from "node:crypto";
import {
  globSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, join } from "node:path";
import { readPiJson, tryOr } from "../system/files.ts";
import { withLock } from "../system/locks.ts";
import type { LoginFile, Tokens } from "./program.ts";
import type { InstalledProgram } from "./programs.ts";

const SYNC_MS = 50;
/** Both programs refresh a login that has less than five minutes left. */
const REFRESH_AHEAD_MS = 6 * 60_000;

/**
 * Programs whose login is about to expire start one at a time, because only one of several refreshes would succeed.
 * Call the returned function once the program has had a reply, or has exited.
 */
export function waitForRefresh(read: () => LoginFile | undefined): Promise<() => void> {
  const isDue = (): boolean => (read()?.expiresAt ?? Infinity) < Date.now() + REFRESH_AHEAD_MS;
  const [turn, replied] = [Promise.withResolvers<() => void>(), Promise.withResolvers<void>()];
  const takeTurn = async (): Promise<void> => {
    turn.resolve(replied.resolve);
    if (isDue()) await replied.promise;
  };
  withLock(isDue() ? `login ${read()?.path}` : [], takeTurn).catch(turn.reject);
  return turn.promise;
}

/**
 * A program's own folder for one start. It holds a copy of the login, and is emptied afterwards, so that the run's checks
 * find none. Only the program's sessions last.
 */
export class ProgramHome {
  readonly #path: string;
  readonly #program: InstalledProgram;
  readonly #timer: NodeJS.Timeout;
  /** The tokens that the copy and the user's file last had in common. */
  #shared: string | undefined;

  constructor({ home, sessions }: { home: string; sessions: string }, program: InstalledProgram) {
    this.#path = home;
    this.#program = program;
    for (const folder of [home, sessions]) mkdirSync(folder, { recursive: true, mode: 0o700 });
    this.#empty();
    for (const [name, text] of Object.entries(program.files)) replace(join(home, name), text);
    symlinkSync(sessions, join(home, program.sessionsFolder));
    this.#shared = JSON.stringify(this.#tokensAt(this.#copy));
    this.#timer = setInterval(this.#syncLogin, SYNC_MS);
    process.on("exit", this.close);
  }

  /** A program that was killed early leaves a session without messages, which it refuses to go on with. */
  hasSession(id: string): boolean {
    const cwd = join(this.#path, this.#program.sessionsFolder);
    return globSync("**/*.jsonl*", { cwd, withFileTypes: true }).some(
      (file) =>
        file.isFile() &&
        file.name.includes(id) &&
        (!file.name.endsWith(".jsonl") || readFileSync(join(file.parentPath, file.name)).includes('"role":"user"')),
    );
  }

  readonly close = (): void => {
    clearInterval(this.#timer);
    process.off("exit", this.close);
    this.#syncLogin();
    tryOr(undefined, () => this.#empty());
  };

  /** A refresh token works once, so a new one must reach the user's file, and from there every other copy, at once. */
  readonly #syncLogin = (): void => {
    const { login } = this.#program;
    const theirs = login && this.#tokensAt(login.path);
    if (!theirs) return;
    const hasChanged = (tokens: Tokens | undefined): boolean => JSON.stringify(tokens) !== this.#shared;
    const newest = hasChanged(theirs) ? theirs : this.#tokensAt(this.#copy);
    if (!newest || !hasChanged(newest)) return;
    try {
      const stale = newest === theirs ? this.#copy : realpathSync(login.path);
      const rest = newest === theirs ? JSON.parse(this.#program.files[basename(stale)] ?? "{}") : readPiJson(stale);
      replace(stale, JSON.stringify({ ...rest, ...newest }, null, 2));
      this.#shared = JSON.stringify(newest);
    } catch {
      // The next look tries again.
    }
  };

  get #copy(): string {
    return join(this.#path, basename(this.#program.login?.path ?? "none"));
  }

  #tokensAt(path: string): Tokens | undefined {
    return tryOr(undefined, () => this.#program.login?.tokensIn(readPiJson(path) ?? {}));
  }

  /** The folder itself stays, because a sandbox may have it mounted. */
  #empty(): void {
    for (const name of readdirSync(this.#path)) rmSync(join(this.#path, name), { recursive: true, force: true });
  }
}

/** A rename shows no half-written file, and follows no link that the worker has left there. */
function replace(path: string, text: string): void {
  const draft = `${path}.${randomUUID()}`;
  try {
    writeFileSync(draft, text, { mode: 0o600, flag: "wx" });
    renameSync(draft, path);
  } finally {
    rmSync(draft, { force: true });
  }
}
