import { looksSecret } from "../../core/variables.ts";

/** The position of a secret in a text. */
export interface Span {
  name: string;
  start: number;
  end: number;
}

/** No pattern looks further than this from a secret. All are bounded or consume their match, so time is linear. */
export const SHAPE_REACH = 16_384;

const KEY_MARKER = /-----(BEGIN|END) [A-Z\d ]{0,24}PRIVATE KEY(?: BLOCK)?-----/g;
/** A line ends with a line break, or with an escaped one inside a string. */
const KEY_LINE = /(?:[^\n\\]|\\(?![\\nr]))+/g;
const KEY_HEADER = /(Proc-Type|DEK-Info|Version|Comment): /;

/**
 * Providers' published token formats. Most patterns match a separator and look back for the prefix, which V8 does ten
 * times faster than searching for the prefix.
 */
const TOKENS = [
  /[_-](?<=(?:\b|\\n)(gh[pousr]|npm|hf|gsk|r8|whsec|ntn|nfp|sbp|rubygems|lin_api|do[opr]_v1|shp(?:at|ss|ca|pa)|[sr]k_(?:live|test))_)[A-Za-z\d]{24,}/g,
  /[_-](?<=(?:\b|\\n)(github_pat|dckr_pat|sb_secret|sntry[su]|glsa|sk(?=-)|xai|pplx|nvapi|xox[abeprs]|xapp|gl(?:pat|dt|rt|ptt|cbt|oas)|GOCSPX|tskey|pypi(?=-AgE)|PMAK|AGE-SECRET-KEY).)[\w-]{20,}/g,
  /[._](?<=\b(hv[sb]|ya29|SG\.[\w-]{22})\.)[\w-]{24,}/g,
  /\bA(?:[KS]IA[A-Z\d]{16}(?![\w+/])|Iza[\w-]{35}(?![\w+/-])|TATT3[\w=-]{100,})/g,
  // AWS's accessKeys.csv has the secret key after the key's id.
  /(?<=AKIA[A-Z\d]{16},)[A-Za-z\d+/]{40}/g,
  /[/_](?<=hooks\.slack\.com\/services\/|discord\.com\/api\/webhooks\/)[\w/-]{24,}/g,
];
const JWT = /(?<![\w-]{2})eyJ[\w-]{10,2000}\.eyJ[\w-]{10,8000}\.[\w-]{20,2000}/g;
const URL_PASSWORD = /:\/\/(?:[^/\s:@"']{0,100}:(?!\d+[/?])([^\s"'`<>@\\]{6,200})|([\w-]{20,200}))@(?=[\w[])/dg;

/** A password after `curl -u user:`, `mysql -p` and the like, and the token in a conda channel's URL. */
const ARGUMENT =
  /(?: (?:-u ?|--user[ =])["']?[\w.@-]{0,100}:| -[pa](?<=\b(?:mysql|mariadb|sshpass|redis-cli|docker login).{0,200}) ?["']?)([^\s"'`]{8,200})|\/t\/(?<=:\/\/\S{1,200})([\w-]{16,200})/g;
/** A line of YAML or JSON, after any file name or line number: its indent, its name and its value. */
const FIELD =
  /(?<! )( {0,80})"?(?<![\w.-])([\w.-]{1,200})"?:(?<=^.{0,400})(?: ["']?([^\s"'][^"'\n]{0,8000}?)["']?,?)?\r?$/gm;

const OPERATOR = /(?:\\?["'`])?\]?(?: ?: ?[&A-Za-z][\w' ]{1,14}(?==))?[ \t]{0,40}(?::=|=>|[:=>])|["'],| /;
/** The value is a field of its own. Its line may start with a file name, a line number or a diff's sign. */
const VALUE_FIELD = /["']?,?(?:\r?\n(?:\S{0,200}[:-])?[ \t\d+-]{1,60}| |(?<=,))"?value"? ?[:=]/;
/** Matches a secret-sounding name and the operator after it, in the common languages and config formats. */
const ASSIGNMENT = new RegExp(
  [
    /(?:secret|token|pass|pw|key|auth|credential)[\w.-]{0,40}/,
    new RegExp(`(?:${VALUE_FIELD.source}|${OPERATOR.source})`),
    /[ \t]{0,40}(\\?["'`])?((?:Bearer|Basic|token) )?(?=[^\s"'`]{8})/,
  ]
    .map(({ source }) => source)
    .join(""),
  "gi",
);
const QUOTED = /[^\s"'`\\]{8,4096}(?=["'`\\\r\n]|$)/y;
const BARE = /[\w+/.~-][\w+/.~!@#$%^*=-]{7,4096}[([]?/y;
const WHOLE_LINE = /[^\s"'`]{7,200}[^\s"'`,;({[\\](?=\r?\n|$)/y;
/** Names that describe a secret without holding one, or that are keys of another kind. */
const HARMLESS_NAME =
  /_(URL|URI|ENDPOINT|HOST|FILE|PATH|DIR|NAME|USER(NAME)?|TYPE|PROVIDER|HELPER|METHOD|HEADER|PREFIX|REGEX|PATTERN|ARN|REF|VERSION|ALGORITHM|SHA\d*|DIGEST|CHECKSUM|FINGERPRINT)$|(^|_)(PUBLIC|PUBLISHABLE|CACHE|PRIMARY|FOREIGN|SORT|PARTITION|IDEMPOTENCY|OBJECT)_?KEY|(PAGE|NEXT|CONTINUATION)_TOKEN/;
const PLACEHOLDER =
  /example|placeholder|redacted|change-?me|your[_-]|x{6}|\*{3}|\.{3}|[$#{]\{|^\$(\w+($|\$)|\()|^[<%{[].*[>%}\]]$|abcdefghijklmnopqrstuvwxyz/i;

const UNPRONOUNCEABLE = /^(?!s[ckmnptw]|tw|kn)[^aeiouy][^aeiouylrh]|[^aeiouy]{5}|q[^ul]|[jvz][^aeiouy]|^[a-f]+$/i;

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

/** A value is random if little of it is pronounceable words, unlike code, paths and slugs. */
export function isRandom(value: string): boolean {
  const words = (value.match(/[A-Z]?[a-z]{3,}|[A-Z][a-z]{2}|(?<![a-zA-Z\d])[A-Z]{3,}(?![a-zA-Z])/g) ?? []).filter(
    (word) => /[aeiouy]/i.test(word) && !UNPRONOUNCEABLE.test(word),
  );
  const letters = value.replace(/[^a-z]/gi, "").length;
  return letters > 0 && words.join("").length < 0.6 * value.replace(/[^a-z\d]/gi, "").length;
}

/** Finds private keys and providers' tokens, whose shapes match nothing else. */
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
  return [
    ...assignedIn(text),
    ...certainShapesIn(text),
    ...jwts,
    ...urlPasswordsIn(text),
    ...argumentsIn(text),
    ...secretDataIn(text),
  ];
}

function argumentsIn(text: string): Span[] {
  return [...text.matchAll(ARGUMENT)].flatMap(({ 0: whole, 1: password, 2: token = "", index }) => {
    const value = password ?? token;
    const isSecret = isRandom(value) && !PLACEHOLDER.test(value) && !/^[\d.:]+(\/\w+)?$/.test(value);
    return isSecret ? spanOf("PASSWORD", index + whole.length - value.length, value) : [];
  });
}

/** Finds the values in the `data` of a Kubernetes Secret, which are secret under any name. */
function secretDataIn(text: string): Span[] {
  const isSecret = (some: string): boolean => /kind"?: "?Secret\b/.test(some);
  const spans: Span[] = [];
  let offset = 0;
  for (const manifest of isSecret(text) ? text.split(/(?=apiVersion|---$)/m) : []) {
    let dataIndent = Infinity;
    for (const field of isSecret(manifest) ? manifest.matchAll(FIELD) : []) {
      const { 0: line, 1: indent = "", 2: name = "", 3: value = "", index } = field;
      if (indent.length <= dataIndent) dataIndent = /(^|-)(data|stringData)$/.test(name) ? indent.length : Infinity;
      else if (value.length >= 8 && !PLACEHOLDER.test(value))
        spans.push(spanOf(name, offset + index + line.lastIndexOf(value), value));
    }
    offset += manifest.length;
  }
  return spans;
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
  return markers.flatMap(({ 0: marker, 1: kind, index }, position) => {
    // Also read a key backwards from its END line, because `tail` does not show the BEGIN line.
    const isStart = kind === "BEGIN";
    const from = isStart ? index + marker.length : Math.max(markers[position - 1]?.index ?? 0, index - SHAPE_REACH);
    const to = isStart ? Math.min(markers[position + 1]?.index ?? Infinity, from + SHAPE_REACH) : index;
    const lines = [
      ...text
        .slice(from, to)
        .replace(/\\{1,4}[nr]/g, (end) => "\n".repeat(end.length))
        .matchAll(KEY_LINE),
    ];
    const spans: Span[] = [];
    let otherLines = 0;
    for (const { 0: line, index: offset } of isStart ? lines : lines.reverse()) {
      const runs = [...line.matchAll(/[A-Za-z\d/](?:[A-Za-z\d+/]|\\\/)*=*/g)];
      const body = runs.filter(({ 0: run }) => run.length >= 40 && isRandom(run));
      // The last line of a key is shorter than the others.
      const last = runs.at(-1);
      const isShort = last && last[0].length >= 8 && (last[0].endsWith("=") || isRandom(last[0]));
      // Quotes, prefixes and blank lines stand between the lines of a key, but not many in a row.
      if (body.length === 0 && KEY_HEADER.test(line)) continue;
      otherLines = body.length > 0 || isShort ? 0 : otherLines + 1;
      if (otherLines >= 4) break;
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
    const isWeak = isSetting || /(pass(word|wd|phrase)?|pwd?)$/i.test(name);
    const value = quote ? at(QUOTED) : (isWeak && !/\w>$/.test(lead) && at(WHOLE_LINE)) || at(BARE);
    // Skip past a long value, so that it is not scanned again for each name inside it.
    if (value && !quote && value.length > 200) ASSIGNMENT.lastIndex = start + value.length;
    if (!value || PLACEHOLDER.test(value) || /^[.~]*\/[a-z]{3,}\/|:\/\//.test(value)) continue;
    // After only a space or a comma, or under a name such as `key`, most values are no secret.
    const isLoose = !scheme && /^[\w.-]+(["'],| )[^:=]*$/.test(lead);
    const isVague = /^(keys?|auth|pass)$/i.test(name) && !isSetting;
    const shortest = isLoose || isVague ? 20 : isWeak ? 8 : 12;
    const isMixed = isPassword(value) || (value.length >= 16 && /[a-z]/.test(value) && /[A-Z]/.test(value));
    const isCode =
      !quote &&
      !isSetting &&
      /^[A-Za-z_$][\w$]{0,15}(\.[A-Za-z_$][\w$]{0,19})+$|^0x[\da-fA-F]{1,16}$|==.|[([]$|\(.*\)$/.test(value);
    const isHash = (isLoose || isVague) && /^[a-f\d-]+$/i.test(value);
    if (isLoose && (/=[^=]/.test(value) || (lead.includes(",") && !quote))) continue;
    const isConstant = /^\w+_(KEY|TOKEN)\d?(_[A-Z_]+)?$/.test(value);
    if (value.length < shortest || !isMixed || isCode || isConstant || isHash) continue;
    if (!isRandom(value) && !(isSetting && isPassword(value))) continue;
    spans.push(spanOf(name, start, value));
    ASSIGNMENT.lastIndex = start + value.length;
  }
  return spans;
}
