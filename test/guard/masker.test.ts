import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Masker } from "../../src/guard/secrets/masker.ts";
import { ROOT } from "../support/files.ts";
import { BASE62, dummySecrets, HEX, randomSource } from "../support/secrets.ts";

const DUMMIES = dummySecrets();
const random = randomSource("ordinary");
const VALUE = "dummy/pä$$ w0rd?&~~~>>>-of-some-length";

function knowing(...secrets) {
  const masker = new Masker();
  masker.learn(secrets);
  return masker;
}

test.each(Object.entries(DUMMIES))("masked by its shape: %s", (_name, [text, secrets]) => {
  const masker = new Masker();
  const masked = masker.mask(text);
  for (const secret of secrets) for (const part of secret.match(/.{8}/g)) expect(masked).not.toContain(part);
  expect(masked.split("\n")).toHaveLength(text.split("\n").length);
  expect(masker.mask(masked)).toBe(masked);
  expect(masker.unmask(masked, text)).toBe(text);
});

test.each([
  `commit ${random(40, HEX)}\nAuthor: A <a@b.internal>`,
  `"integrity": "sha512-${random(86)}=="`,
  `golang.org/x/oauth2 v0.21.0 h1:${random(43)}=`,
  `"src/auth/token.ts": "${random(40, HEX)}"`,
  `${random(64, HEX)}  secrets.yml`,
  `{ key: "${[8, 4, 4, 4, 12].map((length) => random(length, HEX)).join("-")}" }`,
  `cacheKey = "${random(32, HEX)}"; PublicKeyToken=${random(16, HEX)}`,
  `src="data:image/png;base64,${random(200_000, `${BASE62}+/`)}"`,
  "API_KEY=your-api-key-here1\nTOKEN=<token1234>\nSECRET=$OTHER_SECRET1\npassword: {{ vault_pw1 }}",
  "docker run -u 1000:1000 -p8080:80 mysql; mysql -p app_database; curl -u me:$API_TOKEN1 localhost/t/some-topic-of-a-forum",
  `kind: Secret\ndata:\n  a: b\nmetadata:\n  uid: ${random(32, HEX)}\n---\nkind: ConfigMap\ndata:\n  commit: ${random(40, HEX)}`,
  '#define KU_KEY_CERT_SIGN X509v3_KU_KEY_CERT_SIGN\nconst RESUME_TOKEN_ENV="OSC7577_TOKEN";',
  `GITHUB_TOKEN=ghp_${"x".repeat(36)}`,
  "postgres://user:password@localhost/db http://localhost:3000/@scope/a git@host.internal:a/b",
  "const token = await oauth2Client.getAccessToken(); password = sha256(b64);\nthis.token = tt.parenL2;",
  "class='sk-circle-bounce-delay-slow' gsk_render_node_get_bounds_of_child npm_config_user_agent",
  'if (pem.startsWith("-----BEGIN PRIVATE KEY-----")) {\n  return parsePkcs8(der);\n}',
  `-----BEGIN PUBLIC KEY-----\n${random(64)}\n-----END PUBLIC KEY-----`,
])("ordinary text stays as it is: %#", (text) => {
  expect(new Masker().mask(text)).toBe(text);
});

test("this project's lock file and source stay as they are", () => {
  const paths = execFileSync("git", ["ls-files", "package-lock.json", "src"], { cwd: ROOT, encoding: "utf8" });
  for (const path of paths.trim().split("\n")) {
    const text = readFileSync(join(ROOT, path), "utf8");
    expect(new Masker().mask(text), path).toBe(text);
  }
});

const bytesOf = (text) => Buffer.from(text);
const ENCODINGS = {
  base64: (text) => bytesOf(text).toString("base64"),
  "base64 at 76 columns": (text) => bytesOf(text).toString("base64").replace(/.{76}/g, "$&\n"),
  "base64 at 64 columns": (text) => bytesOf(text).toString("base64").replace(/.{64}/g, "$&\r\n"),
  base64url: (text) => bytesOf(text).toString("base64url"),
  hex: (text) => bytesOf(text).toString("hex").toUpperCase(),
  URL: encodeURIComponent,
  form: (text) => `${new URLSearchParams({ text })}`,
  JSON: (text) => JSON.stringify(text).replaceAll("/", "\\/"),
  rev: (text) => [...text].reverse().join(""),
  od: (input) => execFileSync("od", ["-v", "-tx1"], { input, encoding: "utf8" }),
  xxd: (text) => dump(text, (offset, hex, side) => `${offset}: ${hex.replace(/.{4}/g, "$& ").padEnd(40)} ${side}`),
  hexdump: (text) => dump(text, (offset, hex, side) => `${offset}  ${hex.replace(/../g, "$& ").padEnd(49)} |${side}|`),
};

function dump(text, format) {
  const rows = bytesOf(text)
    .toString("hex")
    .match(/.{1,32}/g);
  const sideOf = (hex) =>
    Buffer.from(hex, "hex")
      .toString("latin1")
      .replace(/[^ -~]/g, ".");
  return rows.map((hex, row) => format((row * 16).toString(16).padStart(8, "0"), hex, sideOf(hex))).join("\n");
}

test.each(Object.entries(ENCODINGS))("a known value is masked wherever it stands in %s", (_name, encode) => {
  const masker = knowing(["A", VALUE]);
  for (let offset = 0; offset < 60; offset++) {
    const encoded = encode(`${"-".repeat(offset)}${VALUE}\nPORT=1\n`);
    const masked = masker.mask(encoded);
    expect(masked, encoded).toMatch(/\[secret:A/);
    expect(masked).not.toMatch(/dummy|w0rd|length/);
    expect(masker.unmask(masked, encoded)).toBe(encoded);
  }
});

test("a known value is masked in od -c", () => {
  const dumped = execFileSync("od", ["-c"], { input: "API_KEY=dummy-value-of-some-length\n", encoding: "utf8" });
  expect(knowing(["A", "dummy-value-of-some-length"]).mask(dumped)).toMatch(/= +\[secret:A\.\w+\]\s/);
});

const PARTS = [
  ...Object.values(DUMMIES).map(([text]) => text),
  ...Object.values(ENCODINGS).map((encode) => encode(VALUE)),
];
const mixed = fc.array(fc.constantFrom(...PARTS, VALUE, "dummy/", "😀", "\n", " ", '"', "token="), { maxLength: 30 });

test("masking and then unmasking gives any text back", async () => {
  await fc.assert(
    fc.property(mixed, (parts) => {
      const masker = knowing(["A", VALUE]);
      expect(masker.unmask(masker.mask(parts.join("")), parts.join(""))).toBe(parts.join(""));
    }),
  );
});

test("long output is masked the same however it is cut into pieces", async () => {
  const sizes = fc.array(fc.integer({ min: 1, max: 70_000 }), { minLength: 1 });
  await fc.assert(
    fc.property(mixed, sizes, (parts, cuts) => {
      const masker = knowing(["A", VALUE]);
      const unit = `${parts.join("\n")}\n${"a line of a log 😀\n".repeat(20)}`;
      const whole = unit.repeat(700_000 / unit.length);
      const pieces = [];
      const stream = masker.stream((piece) => pieces.push(Buffer.from(piece)));
      for (
        let bytes = Buffer.from(whole), turn = 0;
        bytes.length > 0;
        bytes = bytes.subarray(cuts[turn++ % cuts.length])
      )
        stream.write(bytes.subarray(0, cuts[turn % cuts.length]));
      stream.end();
      expect(pieces.length).toBeGreaterThan(1);
      expect(Buffer.concat(pieces).toString() === masker.mask(whole)).toBe(true);
    }),
    { numRuns: 40 },
  );
});

// Work that grew with the square of the length would take hours.
test.each([
  "a",
  " ",
  "key",
  "token=",
  'token="a',
  "password: a1",
  "://a:",
  "sk-",
  "eyJ",
  "eyJaaaaaaaaaaaa.",
  "\\",
  "[secret:",
  "-----BEGIN PRIVATE KEY-----",
  "0000000 ",
  "kind: Secret a: b",
  " -p",
  "/t/",
])("a megabyte of %j is masked in time", (unit) => {
  const text = `-----BEGIN PRIVATE KEY-----${unit.repeat(1e6 / unit.length)}`;
  for (const path of [".env", "secrets.yml"]) expect(knowing(["A", VALUE]).maskFile(text, path, [])).not.toBe("");
});

test("only the latest values that were found in output are remembered", () => {
  const masker = new Masker();
  const tokens = Array.from({ length: 10_000 }, () => `ghp_${random(36)}`);
  const masks = masker.mask(tokens.join("\n")).split("\n");
  expect([masks[0], masks.at(-1)].map((mask) => masker.unmask(mask, tokens.join()))).toEqual([masks[0], tokens.at(-1)]);
});

test("an image is not masked", () => {
  const image = { type: "image", data: `a/${DUMMIES["an AWS key id"][1][0]}` };
  expect(new Masker().maskAll([image])).toEqual([image]);
});
