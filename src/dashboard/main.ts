import { hash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { connect } from "../client/index.ts";
import { ServiceNotRunningError } from "../client/transport.ts";
import { DeputyError, isUsageError, messageOf } from "../core/errors.ts";
import { readBounded } from "../system/attachments.ts";
import { packageRoot } from "../system/locations.ts";
import { routeOf, routesOf } from "./routes.ts";

const PAGE = `<!doctype html><html lang="en"><meta charset="utf-8"><title>Deputy</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<link rel="stylesheet" href="/app.css"><script type="module" src="/app.js"></script><body></body></html>`;

const HEADERS = {
  "content-security-policy":
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
};

const newSecret = (): string => randomBytes(24).toString("hex");
/** Compares digests, so that timing reveals nothing about the secret. */
const matches = (given: string | null | undefined, secret: string | undefined): boolean =>
  Boolean(given && secret && hash("sha256", given) === hash("sha256", secret));

/** `oneTimeUrl` is for a browser's command line, which other users can read, so it works only once. */
export async function serveDashboard(port: number): Promise<{ url: string; oneTimeUrl(): string }> {
  const deputy = connect();
  const routes = routesOf(deputy, connect({ startsService: false }));
  const asset = (name: string): Buffer => readFileSync(join(packageRoot(), "dist", "page", name));
  const [script, style] = [asset("app.js"), asset("app.css")];
  const token = newSecret();
  let ticket: string | undefined;
  await deputy.glance({});

  async function respond(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
    const send = (status: number, type: string, body: string | Buffer): unknown =>
      response.writeHead(status, { ...HEADERS, "content-type": `${type}; charset=utf-8` }).end(body);
    const { host, origin = address, authorization, "sec-fetch-site": site = "none" } = request.headers;
    const { pathname, searchParams: search } = URL.parse(request.url ?? "", address) ?? new URL(address);
    const isApi = pathname.startsWith("/api/");
    if (`http://${host}` !== address || origin !== address || (isApi && site !== "none" && site !== "same-origin"))
      return send(403, "text/plain", `This is served only to pages at ${address}.`);

    if (pathname === "/app.js") return send(200, "text/javascript", script);
    if (pathname === "/app.css") return send(200, "text/css", style);
    if (matches(search.get("ticket"), ticket)) {
      ticket = undefined;
      return response.writeHead(303, { ...HEADERS, location: `/?token=${token}` }).end();
    }
    if (!matches(authorization?.replace(/^Bearer /, "") ?? search.get("token"), token))
      return send(401, "text/plain", 'Use the whole address that "deputy ui" printed, with its token.');
    if (!isApi)
      return pathname === "/" ? send(200, "text/html", PAGE) : send(404, "text/plain", "There is no such page.");

    try {
      const { route, run } = routeOf(routes, request.method ?? "", pathname.slice("/api/".length));
      const text = String(await readBounded(request));
      return send(200, "application/json", JSON.stringify(await route({ run, search, text })));
    } catch (error) {
      const status = isUsageError(error) ? 400 : 503;
      const isServiceStopped = error instanceof ServiceNotRunningError || undefined;
      return send(status, "application/json", JSON.stringify({ error: messageOf(error), isServiceStopped }));
    }
  }

  const server = createServer((request, response) => void respond(request, response));
  try {
    await once(server.listen(port, "127.0.0.1"), "listening");
  } catch (error) {
    throw new DeputyError(`Cannot listen on port ${port}. Choose another, or leave out --port. (${messageOf(error)})`);
  }
  const address = new URL(`http://127.0.0.1:${(server.address() as AddressInfo).port}`).origin;
  return {
    url: `${address}/?token=${token}`,
    oneTimeUrl() {
      ticket = newSecret();
      return `${address}/?ticket=${ticket}`;
    },
  };
}
