import { createHash, generateKeyPairSync } from "node:crypto";

const [UPPER, DIGITS] = ["ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"];
export const BASE62 = UPPER + UPPER.toLowerCase() + DIGITS;
export const HEX = `${DIGITS}abcdef`;

/** Gives a seeded series of random strings. Dummies are made at run time, so that no scanner finds one in this repository. */
export function randomSource(seed = "") {
  let drawn = 0;
  return (length, alphabet = BASE62) => {
    const bytes = createHash("shake256", { outputLength: length }).update(`${seed} ${drawn++}`).digest();
    return Array.from(bytes, (byte) => alphabet[byte % alphabet.length]).join("");
  };
}

export function privateKey() {
  return generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ type: "pkcs8", format: "pem" });
}

/** Each is a text, and the parts of it that are secret. */
export function dummySecrets(seed = "") {
  const random = randomSource(seed);
  const alone = (value) => [`found ${value} here`, [value]];
  const within = (form, value = random(32)) => [form.replace("§", () => value), [value]];
  const key = (label, width, { head = [], line = (text) => text, end = "\n", from = 0, to = Infinity } = {}) => {
    const body = [...Array.from({ length: 8 }, () => random(width, `${BASE62}+/`)), `${random(22)}==`];
    const lines = [`-----BEGIN ${label}-----`, ...head, ...body, `-----END ${label}-----`].slice(from, to);
    return [lines.map(line).join(end), body.filter((one) => lines.includes(one))];
  };
  const json = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const [rsa, pkcs8, ssh, pgp] = ["RSA § KEY", "§ KEY", "OPENSSH § KEY", "PGP § KEY BLOCK"].map((label) =>
    label.replace("§", "PRIVATE"),
  );
  return {
    "an RSA key": key(rsa, 64),
    "an encrypted key with CRLF": key(rsa, 64, { head: ["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES", ""], end: "\r\n" }),
    "an OpenSSH key": key(ssh, 70),
    "a PGP key": key(pgp, 64, { head: ["Comment: mine", ""] }),
    "a key in JSON": key(pkcs8, 64, { end: "\\n" }),
    "a key in JSON in JSON": key(pkcs8, 64, { end: "\\\\n" }),
    "a key on one line": key(pkcs8, 64, { end: " " }),
    "a key that a diff adds": key(rsa, 64, { line: (text) => `+${text}` }),
    "a key that a diff removes": key(rsa, 64, { line: (text) => `-${text}` }),
    "a key from cat -n": key(rsa, 64, { line: (text, index) => `     ${index}\t${text}` }),
    "a key from grep": key(rsa, 64, { line: (text, index) => `certs/server.txt-${index}-${text}` }),
    "a key in source code": key(rsa, 64, { line: (text) => `    "${text}\\n" +` }),
    "the head of a key": key(rsa, 64, { to: 4 }),
    "the tail of a key": key(rsa, 64, { from: 5 }),
    GitHub: alone(`ghp_${random(36)}`),
    "GitHub, fine-grained": alone(`github_pat_${random(22)}_${random(59)}`),
    GitLab: alone(`glpat-${random(20, `${BASE62}-_`)}`),
    npm: alone(`npm_${random(36)}`),
    PyPI: alone(`pypi-AgE${random(120, `${BASE62}-_`)}`),
    "Hugging Face": alone(`hf_${random(34)}`),
    OpenAI: alone(`sk-proj-${random(120, `${BASE62}-_`)}`),
    Anthropic: alone(`sk-ant-api03-${random(93, `${BASE62}-_`)}AA`),
    OpenRouter: alone(`sk-or-v1-${random(64, HEX)}`),
    Stripe: alone(`sk_live_${random(24)}`),
    Slack: alone(`xoxb-${random(12, DIGITS)}-${random(13, DIGITS)}-${random(24)}`),
    "a Slack webhook": within("https://hooks.slack.com/services/§", `T${random(8)}/B${random(8)}/${random(24)}`),
    "an AWS key id": alone(`AKIA${random(16, `${UPPER}234567`)}`),
    Google: alone(`AIza${random(35, `${BASE62}-_`)}`),
    SendGrid: alone(`SG.${random(22)}.${random(43)}`),
    Vault: alone(`hvs.${random(90, `${BASE62}-_`)}`),
    "a JWT": alone(`${json({ alg: "HS256" })}.${json({ sub: random(12) })}.${random(43)}`),
    "a token after an escaped line break": within('"first\\n§"', `ghp_${random(36)}`),
    "a database URL": within("postgres://app:§@db.internal:5432/app", random(14)),
    "a URL without a user": within("redis://:§@cache.internal", `${random(8)}/${random(8)}`),
    "a token as a URL's user": within("https://§@git.internal/a.git", random(40, HEX)),
    "a URL's query": within("https://api.internal/v1?access_token=§&page=2"),
    "an env file": within("PORT=3000\nSESSION_SECRET=§\n", random(64, HEX)),
    "a weak password in an env file": within("../other/.env:DB_PASSWORD=§\n", `summer${random(4, DIGITS)}`),
    "an export": within("export AWS_SECRET_ACCESS_KEY='§'", random(40, `${BASE62}+/`)),
    "git log -p": within("@@ -1 +1 @@\n-API_KEY=§\n+API_KEY=\n"),
    YAML: within("production:\n  secret_key_base: §\n", random(128, HEX)),
    "a password with punctuation": within("  password: §\n", `${random(5)}&7(${random(5)},${random(4)}`),
    Kubernetes: within("- name: API_TOKEN\n  value: §\n"),
    TOML: within('api-key = "§"'),
    JSON: within('{"clientSecret":"§","port":1}'),
    "JSON in JSON": within('"{\\"refresh_token\\": \\"§\\"}"'),
    "a UUID as a key": within('"api_key": "§"', [8, 4, 4, 4, 12].map((length) => random(length, HEX)).join("-")),
    tfvars: within('db_password       = "§"', random(20)),
    XML: within("<password>§</password>", random(20)),
    "an XML attribute": within('<add key="ClearTextPassword" value="§" />'),
    properties: within("spring.datasource.password=§\n", random(20)),
    "a connection string": within("AccountName=a;AccountKey=§;EndpointSuffix=b", `${random(86, `${BASE62}+/`)}==`),
    "Docker's config": within('{"auth": "§"}', `${random(43)}=`),
    TypeScript: within('const apiKey: string = "§";'),
    Go: within('authToken := "§"'),
    PHP: within("define('DB_PASSWORD', '§');"),
    Python: within('os.environ["SECRET_KEY"] = "§"', random(50, `${UPPER.toLowerCase()}${DIGITS}!@#$%^&*(-_=+)`)),
    "a bearer header": within('curl -H "Authorization: Bearer §" localhost'),
    "a basic header": within("> Authorization: Basic §\r\n", `${random(31)}=`),
    "a flag": within("deploy --token § --yes"),
    Django: within("SECRET_KEY = '§'", `django-insecure-${random(24, `${HEX}(!@$^&*`)}=${random(25, `${HEX}#%)-_+`)}`),
    "a short name": within("PW=§\n"),
    "Kubernetes, from grep": within("a.yaml:7:  - name: DB_PASSWORD\na.yaml-8-    value: §\n"),
    "a Kubernetes Secret": within("apiVersion: v1\ndata:\n  a: b\n  dburl: §\nkind: Secret\n"),
    "a Kubernetes Secret, from grep": within("a.yaml:kind: Secret\na.yaml:stringData:\na.yaml:  dburl: '§'\n"),
    "a Kubernetes Secret in JSON": within('{\n  "kind": "Secret",\n  "data": {\n    "dburl": "§"\n  }\n}'),
    "a name and a value in JSON": within('[{"key":"api_token","value":"§"}]'),
    "a name and a value on two lines": within('  "key": "api_token",\n  "value": "§",\n'),
    "a conda channel": within("channels: [https://conda.internal/t/§/main]"),
    "AWS's accessKeys.csv": within(`AKIA${random(16, UPPER)},§\r\n`, random(40, `${BASE62}+/`)),
    "curl -u": within("curl -u me:§ localhost"),
    "mysql -p": within("mysql -u root -p§ app"),
    ".netrc": within("machine a.internal login me password §\n"),
  };
}
