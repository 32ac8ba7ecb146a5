import { relative } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Masker } from "../../src/guard/secrets/masker.ts";
import { isSecretFile, secretFilesUnder } from "../../src/guard/secrets/secret-files.ts";
import { scratchFolder, writeFiles } from "../support/files.ts";
import { HEX, privateKey, randomSource } from "../support/secrets.ts";

const random = randomSource();

/** Every stand-in as `*`. */
function shown(text, path = ".env", passed = []) {
  const masker = new Masker();
  const masked = masker.maskFile(text, path, passed);
  expect(masker.unmaskFile(masked)).toBe(text);
  return masked.replace(/5ec2e7[\da-f]{8}(f+|A*=+)?/g, "*");
}

test("secret files are known by name, and samples, source code and npm's config are none", () => {
  const secret =
    ".env .env.local .env-prod .env_backup .env~ prod.env.bak secrets.yml.old prod.env .envrc secrets.yml secrets.prod.json .secrets.toml client_secret_1.json a.auto.tfvars terraform.tfstate tls.pem master.key id_rsa id_ed25519_work credentials.json app-service-account.json local.settings.json .netrc";
  const ordinary =
    ".env.example secrets.sample.yml terraform.tfvars.example .env.template .env-example env.ts app.env.ts .npmrc id_rsa.pub secrets.ts credentials.py secretary.json main.tf package.json";
  expect(`${secret} ${ordinary}`.split(" ").filter(isSecretFile).join(" ")).toBe(secret);
});

test("the search passes over dependencies, at any depth", () => {
  const root = scratchFolder();
  const found = [".env", "config/secrets.yml", "a/b/c/d/e/f/tls.pem"];
  const others = ["node_modules/x/.env", "README.md"];
  writeFiles(root, Object.fromEntries([...found, ...others].map((path) => [path, ""])));
  expect(secretFilesUnder(root).map((path) => relative(root, path))).toEqual(found);
});

/** What stands between « and » is masked, and nothing else. */
test.each([
  [".env", '\uFEFFAPI_KEY=«dummy-1»\r\nPORT=3000\r\nexport DB_PASSWORD="«dummy 2»" # mine\r\nDEBUG_AUTH=true\r\n'],
  [
    ".env",
    "A_TOKEN='«dummy-1»'\nA_TOKEN=«dummy-2» # newer\n# A_TOKEN=«dummy-3»\n# It's A_TOKEN: ask me\nB_PASS=«a#dummy-4»",
  ],
  [".env", 'A_SECRET="«first-line\r\nsecond-line»"\nB_SECRET="«one\\ntwo \\"three\\"»"\nNAME="open\nC_KEY="«dummy-1»"'],
  [".env", `OTHER=«${random(32)}»\nMODEL=claude-sonnet-4-20250514\nAUTH_URL=https://id.internal/a\nTLS_KEY=./certs/a`],
  [".env", `SECRET_URL=https://«a.internal/${random(32, HEX)}»\nCREDENTIALS_JSON=«{"a":"dummy-1"}»`],
  [".envrc", "export A_TOKEN=$(pass show a)\nexport B_TOKEN=$A_TOKEN"],
  [
    ".env",
    "A_URL=postgres://u:dummy-1@localhost:5432/a\nB_URL=postgres://u:«dummy-2»@db.internal/a\nA_PASSWORD=dummy-1",
  ],
  [".env", "A=redis://:dummy-1@127.0.0.1\nB=amqp://u:dummy-2@[::1]:1\nC=postgres://u:dummy-3@/a?host=/run/postgresql"],
  [".env", "A=https://u:«dummy-1»@localhost.evil.internal\nB=https://localhost:«dummy-2»@far.internal/"],
  [".env", "A_URL=mysql://u:«dummy-1»@localhost/a\nB_URL=mysql://u:«dummy-1»@db.internal/a"],
  [
    ".env",
    "DB_HOST=localhost\nDB_PASSWORD=dummy-1\nPGHOST=/tmp\nPGPASSWORD=dummy-2\nMAIL_HOST=mail.internal\nMAIL_PASSWORD=«dummy-3»",
  ],
  [".env", "API_HOST=localhost\nAPI_KEY=«dummy-1»\nHF_TOKEN=dummy-2"],
  [
    "secrets.yml",
    `db:\n  host: localhost\n  password: «dummy-1» # a\nmail:\n  password: '«dummy-2»'\nstripe: «${random(32)}»`,
  ],
  ["secrets.yml", "token: |\n  «line-one\n  line-two»\nconfig: |\n  port: 8080\n  password: «dummy-1»\nport: 1\n"],
  ["secrets.toml", '[db]\nhost = "localhost"\npassword = "dummy-1"\napiKey = """\n«dummy-2»\n"""'],
  ["a.tfvars", 'subnet = "subnet-0a1b2c3d4e5f60718"\ndb_password = "«dummy-1»"\ntoken = <<EOT\n«dummy-2»\nEOT\n'],
  ["credentials.json", '{"port":1,"a":{"client_secret":"«dummy-1»"},"token_uri":"https://id.internal/token"}'],
  [
    "local.settings.json",
    '{"A": "Server=db.internal;Password=«dummy-1»;", "B": "Server=localhost,1433;Password=dummy-2"}',
  ],
  ["external-secret.yaml", "secretName: app-secret\nkey: db-password\npassword: Enter your password"],
  [".netrc", "machine git.internal login me password «dummy-1»\n"],
  ["master.key", `«${random(32, HEX)}»\n`],
  ["ca.pem", `-----BEGIN CERTIFICATE-----\n${random(64)}\n-----END CERTIFICATE-----\n`],
])("%s: %j", (path, marked) => {
  expect(shown(marked.replace(/[«»]/g, ""), path, ["HF_TOKEN"])).toBe(marked.replace(/«[^»]*»/g, "*"));
});

test("a stand-in parses as its value does, and is that value's mask in output", () => {
  const [hex, base64] = [random(64, HEX), Buffer.from(random(32)).toString("base64")];
  const text = `URL=postgresql://app:${random(12)}@db.internal/app\nA_KEY=${hex}\nB_KEY=base64:${base64}\n`;
  const masker = new Masker();
  const masked = masker.maskFile(text, ".env", []);
  expect(masked).toMatch(/^URL=postgresql:..app:\w+@db.internal.app\nA_KEY=[\da-f]{64}\nB_KEY=base64:\w{43}=\n$/);
  const output = masker.mask(masked);
  expect(output).toMatch(/app:\[secret:URL\]@.*\nA_KEY=\[secret:A_KEY\]\nB_KEY=.*\[secret:B_KEY/);
  expect(masker.unmask(output, masked)).toBe(masked);
});

test("a private key is masked in its own file, in an env file and in a service account", () => {
  const key = privateKey();
  expect(shown(key, "tls.pem")).toMatch(/^-----BEGIN.*\n(\/?\+*\*\n)+-----END.*\n$/);
  expect(shown(`SIGNER="${key.trim()}"\nA=1`)).toBe('SIGNER="*"\nA=1');
  expect(shown(JSON.stringify({ type: "a", private_key: key }), "service-account.json")).toBe(
    '{"type":"a","private_key":"*"}',
  );
});

test("any env file is given back byte for byte, and shows none of its secrets", async () => {
  const setting = fc.record({
    start: fc.constantFrom("", "export ", "  ", "# "),
    name: fc.constantFrom("API_KEY", "A_TOKEN", "DB_PASSWORD"),
    quote: fc.constantFrom("", '"', "'"),
    value: fc.stringMatching(/^dummy-[\w$&%*!é.-]{1,20}$/),
    end: fc.constantFrom("\n", "\r\n", " # note\n", "\nPORT=3000\n", "\nNOTE=[secret:API_KEY]\n"),
  });
  await fc.assert(
    fc.property(fc.constantFrom("", "\uFEFF"), fc.array(setting), (bom, settings) => {
      const lines = settings.map(
        ({ start, name, quote, value, end }) => `${start}${name}=${quote}${value}${quote}${end}`,
      );
      expect(shown(bom + lines.join(""))).not.toContain("dummy");
    }),
  );
});
