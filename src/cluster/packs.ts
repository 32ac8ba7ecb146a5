import { existsSync, mkdirSync, renameSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Redis } from "ioredis";
import { DeputyError } from "../core/errors.ts";
import type { Variables } from "../core/variables.ts";
import { readSmallFile } from "../system/files.ts";
import { withLock } from "../system/locks.ts";
import { Git, type Repository } from "../workspace/git/git.ts";
import { bytesOf } from "../workspace/git/prune.ts";
import { KEYS } from "./protocol.ts";

export const WORKSPACE_SECONDS = 7 * 86_400;
const MAX_MEGABYTES = 256;
/** Small enough that a slow connection still renews its locks between two. */
const CHUNK_BYTES = 512 * 1024;
const LONGEST_CHAIN = 200;
const COMMITS_REMEMBERED = 10_000;

/** A git pack on the server, which holds what the one that it `needs` lacks. It is stored last, so it is whole. */
interface Link {
  chunks: number;
  needs?: string;
  commits?: string[];
  /** Those of them whose parents were left behind. */
  shallow?: string[];
}

async function storePack(
  redis: Redis,
  key: string,
  id: string,
  pack: Buffer,
  link: Omit<Link, "chunks">,
  seconds?: number,
): Promise<void> {
  const chunks = Math.ceil(pack.length / CHUNK_BYTES);
  for (let place = 0; place < chunks; place++) {
    await redis.hset(key, `${id}:${place}`, pack.subarray(place * CHUNK_BYTES, (place + 1) * CHUNK_BYTES));
    if (seconds) await redis.expire(key, seconds);
  }
  await redis.hset(key, id, JSON.stringify({ ...link, chunks }));
}

async function packOf(redis: Redis, key: string, { id, chunks }: Link & { id: string }): Promise<Buffer> {
  const parts: Buffer[] = [];
  while (parts.length < chunks) parts.push((await redis.hgetBuffer(key, `${id}:${parts.length}`)) ?? Buffer.alloc(0));
  return Buffer.concat(parts);
}

/** The links that lead to `last`, oldest first, from where `has` holds. Undefined if the server lacks one. */
async function chainTo(
  redis: Redis,
  keyOf: (id: string) => string,
  last: string,
  has: (id: string) => boolean = () => false,
): Promise<(Link & { id: string })[] | undefined> {
  const chain: (Link & { id: string })[] = [];
  for (let id: string | undefined = last; id && !has(id); id = chain[0]?.needs) {
    const link = await redis.hget(keyOf(id), id);
    if (!link || chain.some((later) => later.id === id)) return undefined;
    chain.unshift({ ...JSON.parse(link), id });
  }
  return chain;
}

async function checkSize(git: Git, revisions: string[], what: string, cure: string): Promise<void> {
  const megabytes = (await bytesOf(git, revisions)) / 2 ** 20;
  if (megabytes > MAX_MEGABYTES)
    throw new DeputyError(
      `${what} ${Math.ceil(megabytes)} MB as git data, above the ${MAX_MEGABYTES} MB that can travel. ${cure}`,
    );
}

const lines = (items: string[]): string => `${items.join("\n")}\n`;
const treeOf = (commit: string): string => `${commit}^{tree}`;
const PACK = ["pack-objects", "--stdout", "--quiet", "--delta-base-offset"];

/** A run's commits and the one before them. The rest of the history stays behind. */
export interface Snapshot {
  project: string;
  base: string;
  tip: string;
}

const idOf = ({ base, tip }: Snapshot): string => `${tip}-${base}`;

/** Sends only what the project's last workspace lacks. `inspect` may refuse it first. */
export function sendWorkspace(redis: Redis, git: Git, snapshot: Snapshot, inspect: () => Promise<void>): Promise<void> {
  const { project, base, tip } = snapshot;
  const keyOf = (id: string): string => KEYS.workspace(project, id);
  const keepChain = async (last: string | null): Promise<number | undefined> => {
    const chain = last ? await chainTo(redis, keyOf, last) : undefined;
    await Promise.all((chain ?? []).map(({ id }) => redis.expire(keyOf(id), WORKSPACE_SECONDS)));
    return chain?.length;
  };
  return withLock(keyOf(""), async () => {
    if (await keepChain(idOf(snapshot))) return;
    const last = await redis.get(keyOf("last"));
    const lastTip =
      last && ((await keepChain(last)) ?? Infinity) < LONGEST_CHAIN && (await git.commitOf(last.split("-")[0] ?? ""));

    const own = await git.text(["rev-list", `${base}..${tip}`]);
    const commits = `${own} ${await git.text(["rev-list", "--no-walk", "--parents", base])}`.trim().split(/\s+/);
    await checkSize(git, commits.map(treeOf), "The workspace is", "Ignore its large files, or run it on this machine.");
    await inspect();
    const family = await git.text(["rev-list", "--no-walk", "--parents", "--stdin"], lines(commits));
    const shallow = family.split("\n").flatMap((line) => {
      const [commit = "", ...parents] = line.split(" ");
      return parents.length > 0 && parents.every((parent) => commits.includes(parent)) ? [] : [commit];
    });
    const wanted = [...commits.map(treeOf), ...(lastTip ? [`^${treeOf(lastTip)}`] : [])];
    const objects = await git.bytes(["rev-list", "--objects", "--stdin"], lines(wanted));
    const pack = await git.bytes(PACK, Buffer.concat([Buffer.from(lines(commits)), objects]));
    const link = { shallow, commits, needs: (lastTip && last) || undefined };
    await storePack(redis, keyOf(idOf(snapshot)), idOf(snapshot), pack, link, WORKSPACE_SECONDS);
    await redis.set(keyOf("last"), idOf(snapshot), "EX", WORKSPACE_SECONDS);
  });
}

/** Brings a node's copy of a project up to a snapshot, fetching only the packs that it lacks. */
export function receiveWorkspace(
  redis: Redis,
  folder: string,
  snapshot: Snapshot,
  env: Variables,
): Promise<Repository> {
  const root = join(folder, snapshot.project);
  const gitDir = join(root, ".git");
  const received = join(gitDir, "received");
  const keyOf = (id: string): string => KEYS.workspace(snapshot.project, id);
  return withLock(root, async () => {
    mkdirSync(root, { recursive: true });
    utimesSync(root, new Date(), new Date());
    const git = new Git(root, env);
    if (!existsSync(received)) {
      await git.bytes(["init", "--template=", `--object-format=${snapshot.tip.length > 40 ? "sha256" : "sha1"}`]);
      mkdirSync(received);
    }
    const chain = await chainTo(redis, keyOf, idOf(snapshot), (id) => existsSync(join(received, id)));
    if (!chain)
      throw new Error("The server no longer has the run's workspace, which it keeps for a week. Resume the run.");
    for (const link of chain) {
      await git.bytes(["index-pack", "--stdin"], await packOf(redis, keyOf(link.id), link));
      markShallow(gitDir, link);
      writeFileSync(join(received, link.id), "");
    }
    return { root, gitDir, commonDir: gitDir, hooks: join(gitDir, "hooks") };
  });
}

/** A commit that was the oldest of one workspace may come with its parents in another. */
function markShallow(gitDir: string, { commits = [], shallow = [] }: Link): void {
  const merged = (name: string, more: string[]): Set<string> =>
    new Set([...(readSmallFile(join(gitDir, name))?.match(/\w+/g) ?? []), ...more]);
  const whole = merged(
    "with-parents",
    commits.filter((commit) => !shallow.includes(commit)),
  );
  writeFileSync(join(gitDir, "with-parents"), [...whole].slice(-COMMITS_REMEMBERED).join("\n"));
  writeFileSync(
    join(gitDir, "shallow.new"),
    [...merged("shallow", shallow).difference(whole)].map((commit) => `${commit}\n`).join(""),
  );
  renameSync(join(gitDir, "shallow.new"), join(gitDir, "shallow"));
}

/** Sends what `tip` has beyond the commit that the job began at, or beyond an earlier save. */
export async function sendChanges(
  redis: Redis,
  git: Git,
  job: string,
  tip: string,
  start: string,
  needs = start,
): Promise<void> {
  // Sent again on top of a later save, a commit would come to need itself.
  if (tip === start || (await redis.hexists(KEYS.job(job, "files"), tip))) return;
  const revisions = [tip, ...[start, needs].flatMap((known) => [`^${known}`, `^${treeOf(known)}`])];
  await checkSize(git, revisions, "The run's changes are", "They stay on the node.");
  await storePack(redis, KEYS.job(job, "files"), tip, await git.bytes([...PACK, "--revs"], lines(revisions)), {
    needs,
  });
}

export async function receiveChanges(redis: Redis, git: Git, job: string, tip: string, start: string): Promise<void> {
  const key = KEYS.job(job, "files");
  const chain = await chainTo(
    redis,
    () => key,
    tip,
    (id) => id === start,
  );
  if (!chain) throw new Error("the server has lost the run's files");
  for (const link of chain) await git.bytes(["unpack-objects", "-q"], await packOf(redis, key, link));
}
