import { expect, test } from "vitest";
import { readableOf } from "../../src/web/readable.ts";

const read = (text, contentType = "text/html") =>
  readableOf({ url: "https://example.com/a/", contentType, bytes: Buffer.from(text) });

test("a section is kept even if its id looks like furniture", async () => {
  const prose = `<p>${"A sentence, long enough to count as content. ".repeat(20)}</p>`;
  const html = `<article>${prose}<section id="response-headers"><h2>Headers</h2><p>Send ETag.</p></section></article>`;
  expect(await read(html)).toContain("Send ETag.");
});

test.each([
  ["10<sup>6</sup>", "10^6"],
  ["<pre><code><div>a = 1</div><div>b = 2</div></code></pre>", "```\na = 1\nb = 2\n```"],
  ["<div><pre><span></span><span># note</span>\nif a &lt; b:\n    c</pre></div>", "```\n# note\nif a < b:\n    c\n```"],
  ["<html><body><p>In</p></body></html><p>After</p>", "In\n\nAfter"],
  ['<A HREF="../x">x</A>', "[x](https://example.com/x)"],
])("%j reads as %j", async (html, markdown) => {
  expect(await read(html)).toBe(markdown);
});

test("text is read whatever its type is called", async () => {
  expect(await read("é", "application/sql; charset=utf8mb4")).toBe("é");
});
