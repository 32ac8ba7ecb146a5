import type { NodeListing } from "../core/protocol/cluster.ts";
import { coalesce } from "../system/locks.ts";
import { KEYS, type Route } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";

const NODE_SECONDS = 10;

/** A node stays listed for as long as it repeats this. Its list of models is long, and is sent only when it is missing. */
export async function announceNode(
  { redis }: RedisServer,
  id: string,
  { working, draining, failing, ...about }: NodeListing,
  isChanged: boolean,
): Promise<void> {
  const key = KEYS.node(id);
  const [added] = await Promise.all([
    redis.hset(key, "load", JSON.stringify({ working, draining, failing })),
    redis.expire(key, NODE_SECONDS),
  ]);
  if (added > 0 || isChanged)
    await Promise.all([redis.hset(key, "about", JSON.stringify(about)), redis.sadd(KEYS.nodes, id)]);
}

export function listNodes(server: RedisServer): Promise<NodeListing[]> {
  const { redis } = server;
  return coalesce(`nodes ${server.name}`, async () => {
    const found = (await redis.smembers(KEYS.nodes)).map(async (id): Promise<NodeListing[]> => {
      const { about, load } = await redis.hgetall(KEYS.node(id));
      if (!load)
        await redis.eval(
          "if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('SREM', KEYS[1], ARGV[1]) end",
          2,
          KEYS.nodes,
          KEYS.node(id),
          id,
        );
      return about && load ? [{ ...JSON.parse(about), ...JSON.parse(load) }] : [];
    });
    return (await Promise.all(found)).flat().sort((a, b) => a.name.localeCompare(b.name));
  });
}

export function suits(
  { labels, models, lacksSandbox }: Pick<NodeListing, "labels" | "models" | "lacksSandbox">,
  route: Route,
): boolean {
  return (
    !(lacksSandbox && route.needsSandbox) &&
    (route.label === undefined || labels.includes(route.label)) &&
    route.models.every((model) => models.includes(model))
  );
}

export async function listRoutes({ redis }: RedisServer): Promise<Map<string, Route>> {
  return new Map(Object.entries(await redis.hgetall(KEYS.routes)).map(([name, route]) => [name, JSON.parse(route)]));
}

export async function saveRoute({ redis }: RedisServer, name: string, route: Route): Promise<void> {
  await redis.hset(KEYS.routes, name, JSON.stringify(route));
}

/** Every node asks every route for work, so one that is out of use goes. A run may arrive just as it does. */
export async function dropRouteIfEmpty(server: RedisServer, name: string, route: Route): Promise<void> {
  const isEmpty = async (): Promise<boolean> =>
    (await server.queue(name).queue.getJobCountByTypes("wait", "active")) === 0;
  if (!(await isEmpty())) return;
  await server.redis.hdel(KEYS.routes, name);
  if (!(await isEmpty())) await saveRoute(server, name, route);
}
