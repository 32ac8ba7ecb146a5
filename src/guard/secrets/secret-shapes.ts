import { looksSecret } from "../../core/variables.ts";

/** Where a secret stands in a text. */
export interface Span {
  name: string;
  start: number;
  end: number;
}

/** No rule looks further from a secret than this. Every pattern is bounded or consumes its match, so time is linear. */
export const SHAPE_REACH = 16_384;

const KEY_MARKER = /-----(BEGIN|END) [A-Z\d ]{0,24}PRIVATE KEY(?: BLOCK)?-----/g;
/** A line ends with a line break, or with an escaped one inside a string. */
const KEY_LINE = /(?:[^\n\\]|\\(?![\\nr]))+/g;
const KEY_HEADER = /(Proc-Type|DEK-Info|Version|Comment): /;

/**
 * From the formats that the providers publish. Most patterns start at a class of separators and look back for the
 * prefix, which V8 does ten times faster than a search for the prefixes, or for a single separator.
 */
const TOKENS = [
  /[_-](?<=(?:\b|\\n)(gh[pousr]|npm|hf|gsk|r8|whsec|ntn|nfp|sbp|rubygems|lin_api|do[opr]_v1|shp(?:at|ss|ca|pa)|[sr]k_(?:live|test))_)[A-Za-z\d]{24,}/g,
  /[_-](?<=(?:\b|\\n)(github_pat|dckr_pat|sb_secret|sntry[su]|glsa|sk(?=-)|xai|pplx|nvapi|xox[abeprs]|xapp|gl(?:pat|dt|rt|ptt|cbt|oas)|GOCSPX|tskey|pypi(?=-AgE)|PMAK|AGE-SECRET-KEY).)[\w-]{20,}/g,
  /[._](?<=\b(hv[sb]|ya29|SG\.[\w-]{22})\.)[\w-]{24,}/g,
  /\bA(?:[KS]IA[A-Z\d]{16}(?![\w+/])|Iza[\w-]{35}(?![\w+/-])|TATT3[\w=-]{100,})/g,
  /[/_](?<=hooks\.slack\.com\/services\/|discord\.com\/api\/webhooks\/)[\w/-]{24,}/g,
];
const JWT = /(?<![\w-]{2})eyJ[\w-]{10,2000}\.eyJ[\w-]{10,8000}\.[\w-]{20,2000}/g;
const URL_PASSWORD = /:\/\/(?:[^/\s:@"']{0,100}:(?!\d+[/?])([^\s"'`<>@\\]{6,200})|([\w-]{20,200}))@(?=[\w[])/dg;

/** A word of a secret name, the rest of the name, and what languages and formats put between a name and its value. */
const ASSIGNMENT = new RegExp(
  [
    /(?:secret|token|pass|pwd|key|auth|credential)[\w.-]{0,40}/,
    /(?:(?:\\?["'`])?\]?(?: ?: ?[&A-Za-z][\w' ]{1,14}(?==))?[ \t]{0,40}(?::=|=>|[:=>])|["'],|"? value=|\r?\n[ \t+-]{1,40}value:| )/,
    /[ \t]{0,40}(\\?["'`])?((?:Bearer|Basic|token) )?(?=[^\s"'`]{8})/,
  ]
    .map(({ source }) => source)
    .join(""),
  "gi",
);
const QUOTED = /[^\s"'`\\]{8,4096}(?=["'`\\\r\n]|$)/y;
const BARE = /[\w+/.~-][\w+/.~!@#$%^*=-]{7,4096}[([]?/y;
const WHOLE_LINE = /[^\s"'`]{7,200}[^\s"'`,;({[\\](?=\r?\n|$)/y;
/** Such a name is about a secret, or is a key of another kind. */
const HARMLESS_NAME =
  /_(URL|URI|ENDPOINT|HOST|FILE|PATH|DIR|NAME|USER(NAME)?|TYPE|PROVIDER|HELPER|METHOD|HEADER|PREFIX|REGEX|PATTERN|ARN|REF|VERSION|ALGORITHM|SHA\d*|DIGEST|CHECKSUM|FINGERPRINT)$|(^|_)(PUBLIC|PUBLISHABLE|CACHE|PRIMARY|FOREIGN|SORT|PARTITION|IDEMPOTENCY|OBJECT)_?KEY|(PAGE|NEXT|CONTINUATION)_TOKEN/;
const PLACEHOLDER =
  /example|placeholder|redacted|change-?me|your[_-]|x{6}|\*{3}|\.{3}|[$#{]\{|^\$(\w+($|\$)|\()|^[<%{[].*[>%}\]]$|abcdefghijklmnopqrstuvwxyz/i;

const UNSPEAKABLE = /^(?!s[ckmnptw]|tw|kn)[^aeiouy][^aeiouylrh]|[^aeiouy]{5}|q[^ul]|[jvz][^aeiouy]|^[a-f]+$/i;

/** `apiKey` and `api-key` as `API_KEY`. */
export function variableName(name: string): string {
  return name
    .replace(/([a-z\d])([A-Z])/g, "$1_$2")
    .replace(/\W/g, "_")
    .toUpperCase();
}

export function isSecretName(name: string): boolean {
  const variable = variableName(name);
  const isHarmless = /\.([jt]sx?|json)$/.test(name) || (HARMLESS_NAME.test(variable) && !variable.includes("WEBHOOK"));
  return looksSecret(variable, "") && !isHarmless;
}

/** Code, paths and slugs are mostly words that can be spoken. */
export function isRandom(value: string): boolean {
  const words = (value.match(/[A-Z]?[a-z]{3,}|[A-Z][a-z]{2}|(?<![a-zA-Z\d])[A-Z]{3,}(?![a-zA-Z])/g) ?? []).filter(
    (word) => /[aeiouy]/i.test(word) && !UNSPEAKABLE.test(word),
  );
  const letters = value.replace(/[^a-z]/gi, "").length;
  return letters > 0 && words.join("").length < 0.6 * value.replace(/[^a-z\d]/gi, "").length;
}

/** Private keys and providers' tokens, which are nothing else. */
export function certainShapesIn(text: string): Span[] {
  const tokens = TOKENS.flatMap((pattern) => [...text.matchAll(pattern)]).flatMap(
    ({ 0: body, 1: prefix = "", index }) => {
      const isToken = /[a-z\d]{20}/i.test(body) || (/[A-Z]/.test(body) && (/\d/.test(body) || isRandom(body)));
      return isToken && !PLACEHOLDER.test(body) ? spanOf("TOKEN", index - prefix.length, prefix + body) : [];
    },
  );
  return [...keyLinesIn(text), ...tokens];
}

/** Spans may overlap, and are in no order. */
export function shapesIn(text: string): Span[] {
  const jwts = [...text.matchAll(JWT)].map((match) => spanOf("JWT", match.index, match[0]));
  return [...assignedIn(text), ...certainShapesIn(text), ...jwts, ...urlPasswordsIn(text)];
}

function spanOf(name: string, start: number, value: string): Span {
  return { name, start, end: start + value.length };
}

function urlPasswordsIn(text: string): Span[] {
  return [...text.matchAll(URL_PASSWORD)].flatMap(({ 1: password, 2: token = "", indices }) => {
    const isSecret = password ? !/^([a-z_-]{1,11}|.*pass.*)$/i.test(password) || isPassword(password) : isRandom(token);
    const [start = 0] = indices?.[1] ?? indices?.[2] ?? [];
    return isSecret && !PLACEHOLDER.test(password ?? token) ? spanOf("PASSWORD", start, password ?? token) : [];
  });
}

function isPassword(value: string): boolean {
  return /\d/.test(value) && /[a-z]/i.test(value);
}

/** Each line of a key has its own span, so that line numbers, a diff's signs and a string's quotes stay. */
function keyLinesIn(text: string): Span[] {
  const markers = [...text.matchAll(KEY_MARKER)];
  return markers.flatMap(({ 0: marker, 1: kind, index }, place) => {
    // From its last line a key is read backwards, since `tail` shows no first line.
    const isStart = kind === "BEGIN";
    const from = isStart ? index + marker.length : Math.max(markers[place - 1]?.index ?? 0, index - SHAPE_REACH);
    const to = isStart ? Math.min(markers[place + 1]?.index ?? Infinity, from + SHAPE_REACH) : index;
    const lines = [
      ...text
        .slice(from, to)
        .replace(/\\{1,4}[nr]/g, (end) => "\n".repeat(end.length))
        .matchAll(KEY_LINE),
    ];
    const spans: Span[] = [];
    let others = 0;
    for (const { 0: line, index: offset } of isStart ? lines : lines.reverse()) {
      const runs = [...line.matchAll(/[A-Za-z\d/](?:[A-Za-z\d+/]|\\\/)*=*/g)];
      const body = runs.filter(({ 0: run }) => run.length >= 40 && isRandom(run));
      // The last line of a key is shorter than the others.
      const last = runs.at(-1);
      const isShort = last && last[0].length >= 8 && (last[0].endsWith("=") || isRandom(last[0]));
      // Quotes, prefixes and blank lines stand between the lines of a key, but not many in a row.
      if (body.length > 0 || (isShort && !KEY_HEADER.test(line))) others = 0;
      else if (KEY_HEADER.test(line) || ++others < 4) continue;
      else break;
      for (const run of new Set([...body, ...(isShort ? [last] : [])]))
        spans.push(spanOf("PRIVATE_KEY", from + offset + run.index, run[0]));
    }
    return spans.some(({ start, end }) => end - start >= 40) ? spans : [];
  });
}

function assignedIn(text: string): Span[] {
  const spans: Span[] = [];
  ASSIGNMENT.lastIndex = 0;
  for (let match = ASSIGNMENT.exec(text); match; match = ASSIGNMENT.exec(text)) {
    const [lead, quote, scheme] = match;
    const start = match.index + lead.length;
    const at = (pattern: RegExp): string | undefined => {
      pattern.lastIndex = start;
      return pattern.exec(text)?.[0];
    };
    let first = match.index;
    while (first > match.index - 40 && /[\w-]/.test(text[first - 1] ?? "")) first--;
    const [name = ""] = /\w[\w.-]*/.exec(text.slice(first, start)) ?? [];
    if (!isSecretName(name)) continue;

    // A password, or a value in an env file, may be short and is the rest of its line.
    const isSetting = /^([^,;]|^)[A-Z\d_]+=["']?$/.test(text.slice(Math.max(0, first - 1), start));
    const isWeak = isSetting || /(pass(word|wd|phrase)?|pwd)$/i.test(name);
    const value = quote ? at(QUOTED) : (isWeak && !/\w>$/.test(lead) && at(WHOLE_LINE)) || at(BARE);
    // A long word is not read again for each name inside it.
    if (value && !quote && value.length > 200) ASSIGNMENT.lastIndex = start + value.length;
    if (!value || PLACEHOLDER.test(value) || /^[.~]*\/[a-z]{3,}\/|:\/\//.test(value)) continue;
    // After only a space or a comma, or under a name such as `key`, most values are no secret.
    const isLoose = !scheme && /^[\w.-]+(["'],| )/.test(lead);
    const isVague = /^(keys?|auth|pass)$/i.test(name) && !isSetting;
    const shortest = isLoose || isVague ? 20 : isWeak ? 8 : 12;
    const isMixed = isPassword(value) || (value.length >= 16 && /[a-z]/.test(value) && /[A-Z]/.test(value));
    const isCode =
      !quote &&
      !isSetting &&
      /^[A-Za-z_$][\w$]{0,15}(\.[A-Za-z_$][\w$]{0,19})+$|^0x[\da-fA-F]{1,16}$|==.|[([]$|\(.*\)$/.test(value);
    const isHash = (isLoose || isVague) && /^[a-f\d-]+$/i.test(value);
    if (isLoose && (/=[^=]/.test(value) || (lead.includes(",") && !quote))) continue;
    if (value.length < shortest || !isMixed || isCode || isHash) continue;
    if (!isRandom(value) && !(isSetting && isPassword(value))) continue;
    spans.push(spanOf(name, start, value));
    ASSIGNMENT.lastIndex = start + value.length;
  }
  return spans;
}
