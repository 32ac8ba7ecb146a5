import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { writeFiles } from "../support/files.ts";
import { createWorld, doing } from "../support/world.ts";

/** In place of DNS, so that no name can lead off this machine. */
const RESOLVER = `require("node:dns").lookup = (host, options, answer) =>
  /^(inside|127)\\./.test(host)
    ? answer(null, options.all ? [{ address: "127.0.0.1", family: 4 }] : "127.0.0.1", 4)
    : answer(Object.assign(new Error("No such name"), { code: "ENOTFOUND" }));`;

const ARTICLE = `<!doctype html><html><head><meta charset="windows-1252"><title>Caf\xe9</title><script>secret()</script></head>
<body><nav><a href="/">Menu</a></nav><article><p>${"A sentence of the article, long enough to count. ".repeat(12)}</p>
<p>See <a href="../next">the rest</a>.</p><pre><code class="language-js">let a;</code></pre></article></body></html>`;

const PDF = `%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 99]/Contents 4 0 R/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 37>>stream
BT /F 12 Tf 9 9 Td (In the PDF) Tj ET
endstream endobj
trailer<</Root 1 0 R>>`;

const PAGES = {
  "/docs/a": () => [200, { "content-type": "text/html" }, Buffer.from(ARTICLE, "latin1")],
  "/bare": () => [200, { "content-type": "text/html" }, "<title>T</title><p>Only this"],
  "/moved": () => [302, { location: "/docs/a" }],
  "/long": () => [200, { "content-type": "application/json" }, `"${"a".repeat(19_999)}END"`],
  "/paper": () => [200, { "content-type": "application/octet-stream" }, PDF],
  "/image": () => [200, { "content-type": "image/png" }, "PNG"],
  "/bomb": () => [200, { "content-encoding": "gzip" }, gzipSync(Buffer.alloc(21 * 2 ** 20))],
  "/gone": () => [410, { "content-type": "text/html" }, "<h1>Gone</h1><p>Use version 2.</p>"],
  "/limited": () => [429, { "content-type": "application/json" }, `{"retry":60,"why":"${"a".repeat(20_000)}END"}`],
  "/broken": () => [500, { "content-type": "image/png" }, "PNG"],
  "/loop": () => [302, { location: "/loop" }],
  "/trap": (port) => [302, { location: `http://127.0.0.1:${port}/private` }],
};

/** One loopback server is the proxy, and every site behind it. */
async function research(callsFor, { proxied = true } = {}) {
  const asked = [];
  const server = createServer((request, response) => {
    const { pathname } = new URL(request.url, "http://unused.example");
    asked.push(pathname);
    const [status, headers, body] = PAGES[pathname]?.(port) ?? [404];
    response.writeHead(status, headers).end(body);
  });
  server.on(
    "connect",
    (_request, socket) => socket.write("HTTP/1.1 200 OK\r\n\r\n") && server.emit("connection", socket),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address();
  const calls = callsFor(port).map(([url, page, raw]) => ["fetch_content", { url, page, raw }]);
  const world = await createWorld(doing({ calls }));
  writeFiles(world.root, { "resolver.cjs": RESOLVER });
  const env = {
    NODE_OPTIONS: `--require ${join(world.root, "resolver.cjs")}`,
    ...(proxied && { HTTP_PROXY: `http://127.0.0.1:${port}`, NO_PROXY: "127.0.0.1" }),
  };
  const run = await world.client({ env }).run({ agent: "researcher", task: "t" });
  return { results: JSON.parse(run.text), asked };
}

test("the researcher reads pages, JSON and PDFs through the user's proxy", async () => {
  const { results } = await research(() =>
    [["/moved"], ["/bare"], ["/long"], ["/long", 2], ["/paper"]].map(([path, page]) => [
      `http://site.example${path}`,
      page,
    ]),
  );
  const [article, bare, first, second, paper] = results;
  expect(article).toMatch(
    /url="http:..site.example.docs.a".*# Café\n.*\[the rest\]\(http:..site.example.next\).*```js\nlet a;/s,
  );
  expect(article).not.toMatch(/Menu|secret/);
  expect(bare).toContain("# T\n\nOnly this");
  expect([first, second, paper]).toEqual(
    [/ask for page 2/, /\nEND"\n/, /In the PDF/].map((pattern) => expect.stringMatching(pattern)),
  );
});

test("what is too large, not text, endless or missing is an error, and a redirect is checked like any URL", async () => {
  const paths = ["/bomb", "/image", "/loop", "/missing", "/trap"];
  const { results, asked } = await research(() => [
    ...paths.map((path) => [`http://site.example${path}`]),
    ["http://inside.example/private"],
  ]);
  expect(results.join("\n")).toMatch(
    /larger than 20 MB.*\n.*image\/png.*\n.*more than 10.*\n.*404.*\nRefused: it redirects.*\nRefused/,
  );
  expect(asked).not.toContain("/private");
});

test("an error reply comes with its body, as data and in pages", async () => {
  const { results } = await research(() =>
    [["/gone"], ["/limited"], ["/limited", 2], ["/broken"]].map(([path, page]) => [`http://site.example${path}`, page]),
  );
  expect(results).toEqual([
    expect.stringMatching(/^site.example answered with status 410.\n<content .*# Gone\n\nUse version 2/s),
    expect.stringMatching(/status 429.*"retry":60.*ask for page 2/s),
    expect.stringMatching(/status 429.*END/s),
    "site.example answered with status 500.",
  ]);
});

test("raw gives the page as it was sent, in pages too", async () => {
  const url = "http://site.example/docs/a";
  const [raw, second] = (
    await research(() => [
      [url, 1, true],
      ["http://site.example/long", 2, true],
    ])
  ).results;
  expect(raw).toContain(ARTICLE);
  expect(second).toContain("END");
});

test("a name that leads to a private address is refused when the connection is made", async () => {
  const { results, asked } = await research((port) => [[`http://inside.example:${port}/private`]], { proxied: false });
  expect([results, asked]).toEqual([["Refused: inside.example leads to a private or special address."], []]);
});

test("a closed network takes the web tools away", async () => {
  const world = await createWorld(undefined, { config: { sandbox: { network: false } } });
  expect((await world.deputy.preview({ agent: "researcher", task: "t" })).tools).toEqual([
    "read",
    "grep",
    "find",
    "ls",
    "ask_caller",
  ]);
});
