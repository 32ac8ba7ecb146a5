import { MockAgent } from "undici";
import { expect, test } from "vitest";
import { search } from "../../src/web/search.ts";

const HOSTS = {
  exa: "api.exa.ai",
  perplexity: "api.perplexity.ai",
  brave: "api.search.brave.com",
  duckduckgo: "html.duckduckgo.com",
};
const url = "https://example.com/a?b=c";
const FOUND = {
  exa: { results: [{ title: "A & B", url, highlights: ["Words."] }] },
  perplexity: { results: [{ title: "A & B", url, snippet: "Words." }] },
  brave: { type: "search", web: { results: [{ title: "A &amp; B", url, description: "Words." }] } },
  duckduckgo: `<html><div class="result result--ad"><a class="result__a" href="/y.js">Buy</a></div>
    <div class="result"><a class="result__a" href="//duckduckgo.com/l/?uddg=${encodeURIComponent(url)}&amp;rut=1">A &amp; B</a>
    <a class="result__snippet"><b>Words</b>.</a></div></html>`,
};

/** No request leaves this process. */
function searching(replies, settings = {}, env = {}) {
  const agent = new MockAgent();
  agent.disableNetConnect();
  const requests = [];
  for (const [name, [statusCode, data]] of Object.entries(replies)) {
    agent
      .get(`https://${HOSTS[name]}`)
      .intercept({ path: () => true, method: () => true })
      .reply((request) => requests.push(request) && { statusCode, data });
  }
  return Object.assign(search({ query: "a&b  c", count: 3, settings }, env, agent), { requests });
}

test.each([
  ["exa", /^\/search .*"x-api-key":"from-env".*"query":"a&b c","numResults":3,"contents":\{"highlights"/],
  ["perplexity", /^\/search .*Bearer from-env.*"query":"a&b c","max_results":3/],
  ["brave", /^\/res\/v1\/web\/search\?q=a%26b\+c&count=3.*"x-subscription-token":"from-env"/],
  ["duckduckgo", /^\/html\/\?q=a%26b\+c /],
])("%s is asked in its own way, with the variable's key before the file's", async (name, shape) => {
  const found = searching(
    { [name]: [200, FOUND[name]] },
    { apiKeys: { [name]: "from-file" } },
    { [`${name.toUpperCase()}_API_KEY`]: "from-env" },
  );
  expect(await found).toEqual({ source: name, text: `1. A & B\n${url}\nWords.` });
  const [{ path, headers, body }] = found.requests;
  expect(`${path} ${JSON.stringify(headers)} ${body}`).toMatch(shape);
});

test("a failure goes to the next provider and is named without its key, unless fallback is off", async () => {
  const replies = { exa: [401, { error: "Bad key dummy-exa" }], brave: [200, FOUND.brave] };
  const apiKeys = { exa: "dummy-exa", brave: "dummy-brave" };
  expect(await searching(replies, { apiKeys })).toMatchObject({
    source: "brave",
    text: expect.stringMatching(/^exa failed: Status 401.*Bad key \[key\].*1\. A & B/s),
  });
  await expect(searching(replies, { apiKeys, fallback: false })).rejects.toThrow("Status 401");
  await expect(searching({}, { provider: "brave", fallback: false })).rejects.toThrow("Set BRAVE_API_KEY");
});

test("a block page is an error, and no results is not", async () => {
  await expect(searching({ duckduckgo: [202, '<div class="anomaly-modal__mask"></div>'] })).rejects.toThrow(
    "block page",
  );
  expect((await searching({ duckduckgo: [200, '<div class="no-results">None</div>'] })).text).toBe(
    "Nothing was found.",
  );
  expect((await searching({ brave: [200, { type: "search" }] }, { apiKeys: { brave: "k" } })).text).toBe(
    "Nothing was found.",
  );
});
