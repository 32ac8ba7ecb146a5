import { expect, test } from "vitest";
import { readableOf } from "../../src/web/readable.ts";

const read = (text, contentType = "text/html") =>
  readableOf({ url: "https://example.com/a/", contentType, bytes: Buffer.from(text) });

test("a section is kept even if its id looks like furniture", async () => {
  const prose = `<p>${"A sentence, long enough to count as content. ".repeat(20)}</p>`;
  const html = `<article>${prose}<section id="response-headers"><h2>Headers</h2><p>Send ETag.</p></section></article>`;
  expect(await read(html)).toContain("Send ETag.");
});

test.each(["main", "article", "div"])("nothing in a %s is dropped for looking like furniture", async (tag) => {
  const parts = [
    '<h1 class="header">Kept</h1>',
    '<h2><a class="header" href="#a">Kept</a></h2>',
    '<aside class="warning">Kept</aside>',
    '<div class="sidebar comment related">Kept</div>',
    '<div role="tabpanel" hidden>Kept</div>',
    '<ul><li><a href="/b">Kept</a></li></ul>',
    "<form><label>Kept</label></form>",
    "<footer>Kept</footer>",
  ];
  const prose = `<p>${"A sentence, long enough to count as content. ".repeat(20)}</p>`;
  for (const part of parts) expect(await read(`<${tag}>${prose}${part}${prose}</${tag}>`), part).toContain("Kept");
});

test("a table's cell keeps its code, its bars and the space between its blocks", async () => {
  const html = "<table><tr><td>a | b | c</td><td><code>x | y_z</code></td><td><p>One</p><p>two</p></td></tr></table>";
  const [row] = (await read(html)).replace(/ +/g, " ").split("\n");
  expect(row).toBe("| a \\| b \\| c | `x \\| y_z` | One two |");
});

test.each([
  ["10<sup>6</sup>", "10^6"],
  ["<pre><code><div>a = 1</div><div>b = 2</div></code></pre>", "```\na = 1\nb = 2\n```"],
  ["<div><pre><span></span><span># note</span>\nif a &lt; b:\n    c</pre></div>", "```\n# note\nif a < b:\n    c\n```"],
  ["<html><body><p>In</p></body></html><p>After</p>", "In\n\nAfter"],
  ['<A HREF="../x">x</A>', "[x](https://example.com/x)"],
  ["<em><code>read_only</code></em>\nis <b><code>**kwargs</code></b>", "_`read_only`_ is **`**kwargs`**"],
  ['<code><a href="/T">T</a>[]</code>', "[T](https://example.com/T)\\[\\]"],
  ["<pre>```js\nx\n```</pre>", "````\n```js\nx\n```\n````"],
  ["<ul><li>Run<pre>if a:\n\n    b</pre></li></ul>", "* Run  \n```\nif a:\n\n    b\n```"],
  ["<table><tr><td class=linenos><pre>1\n2</pre></td><td><pre>a\nb</pre></td></tr></table>", "```\na\nb\n```"],
  ["<pre>\na</pre>", "```\na\n```"],
  ["<p>A NUL\0 is ignored</p>", "A NUL is ignored"],
  ["<details><summary>Why</summary>Because</details>", "Why\n\nBecause"],
  ["<noscript><p>Without scripts</p></noscript>", "Without scripts"],
  ["<svg><title>Icon</title><text>SELECT</text><text>FROM</text></svg>", "SELECT FROM"],
  ['<math alttext="x/2"><mfrac><mi>x</mi><mn>2</mn></mfrac></math>', "x/2"],
  ['<img src="data:image/png;base64,AA" alt="A chart">', "A chart"],
  ["<ul><li><input type=checkbox disabled checked>Done</li></ul>", "* ☑ Done"],
  ["<div>a &lt;b&gt; &amp;amp;<!-- c --></div>", "a <b> &amp;"],
  ["<p>Menu</p><main>One</main><div role=main>Two</div>", "One\n\nTwo"],
  ["<p>Menu</p><div><article><h1>News</h1>Text</article></div><p>More</p>", "# News\n\nText\n\nMenu\n\nMore"],
  ["<p>Text</p><article>A card</article>", "Text\n\nA card"],
  ["<table><tr><th>a</th></tr><tr><td>a long cell</td></tr></table>", "| a |\n| --- |\n| a long cell |"],
  ["<main></main><nav>Menu</nav><p>Outside</p>", "Outside"],
  ["<main><nav>Menu</nav><article><nav>Contents</nav>Text</article></main>", "Contents\n\nText"],
])("%j reads as %j", async (html, markdown) => {
  expect(await read(html)).toBe(markdown);
});

test("text is read whatever its type is called", async () => {
  expect(await read("é", "application/sql; charset=utf8mb4")).toBe("é");
});
