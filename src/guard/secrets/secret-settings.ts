import { basename } from "node:path";
import { isEnvFile } from "./secret-files.ts";
import { variableName } from "./secret-shapes.ts";

/** A setting's name and value, as written in the file. */
type Setting = [name: string, value: string];

const ENV_SETTING =
  /^[ \t\ufeff]*(?:(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*(?:(?:"((?:\\[\s\S]|[^"\\])*)"|'([^']*)'|`([^`]*)`)(?=[ \t;]*(?:#.*)?$)|(.*))|#[# \t]*(?:export )?(\w+)=["']?([^\s"']+))/gm;
/** YAML, TOML, JSON, HCL, INI and properties files are alike enough for one pattern. */
const SETTING = new RegExp(
  [
    /"([^"\n]{1,100})"[ \t]*:[ \t]*(?:"((?:\\.|[^"\\\n])*)"|(?=[\d[{tfn]))/,
    /(?<![\w.-])([\w.-]{1,100})["']?[ \t]*[=:][ \t]*(?:"""([^"]*)"""|'''([^']*)'''|<<-?\w+\r?\n([^<]*?)\n[ \t]*[A-Z]+$|[|>][+-]?\r?\n(?=(?<indent>[ \t]+))(.*(?:\r?\n\k<indent>.*)*)|"((?:\\.|[^"\\\n])*)"|'((?:''|[^'\n])*)'|([^\s{[].*))/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "gm",
);
const XML_SETTING = /<([\w.-]{1,100})>([^<]+)<|key="([^"]{1,100})"\s+value="([^"]+)"/g;
const NETRC_SETTING = /\b(machine|password)\s+"?([^\s"]+)/g;

const LOCAL_HOST = /(?:(?:[\w-]+\.)?localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[?::1\]?)(?![\w.@-])/.source;
/** Matches a host, URL or connection string for this machine. A URL with no host, or a path as host, is a socket. */
const LOCAL = new RegExp(
  [
    `^(?:${LOCAL_HOST}|/\\w)[^@]*$`,
    `^[\\w+:.-]+://(?:\\S*@)?(?:${LOCAL_HOST}|/|%2F)[^@]*$`,
    `@(?:tcp\\(${LOCAL_HOST}|unix\\()`,
    `(?:^|[; ])(?:host|server|data source)=(?:tcp:)?(?:${LOCAL_HOST}|/)`,
  ].join("|"),
  "i",
);
const PASSWORD_NAME = /(ROOT_)?(PASS(WORD|WD)?|PWD?)$/;
const HOST_NAMES = ["HOST", "HOSTNAME", "SERVER", "ADDR", "ADDRESS", "SOCKET", "MACHINE", "URL", "URI"];
const ADDRESS = /:\/\/|@(tcp|unix)\(|(^|[; ])(host|server|data source)=/i;

function settingPatternFor(fileName: string): RegExp {
  if (isEnvFile(fileName)) return ENV_SETTING;
  if (/^[._]netrc$/.test(fileName)) return NETRC_SETTING;
  return /\.(xml|config)$/i.test(fileName) ? XML_SETTING : SETTING;
}

export function settingsIn(text: string, path: string): Setting[] {
  return [...text.matchAll(settingPatternFor(basename(path)))].flatMap((match): Setting[] => {
    const [key = "", value = ""] = match.slice(1).filter((group) => group?.trim());
    const isQuoted = /["'`]$/.test(match[0]) || value.includes("\n");
    const inner = match.groups?.indent ? settingsIn(value.replaceAll("|", " "), path) : [];
    return [[key, (isQuoted ? value : (value.split(/[ \t]#/)[0] ?? "")).trim()], ...inner];
  });
}

/**
 * Returns a test for the secrets that a shell may see: those named in `passed`, and logins to this machine. A password that
 * `wasMasked` does not become such a login because the worker has changed its host.
 */
export function exemptionTestFor(
  text: string,
  path: string,
  passed: string[],
  wasMasked: (secret: string) => boolean,
): (secret: string) => boolean {
  const settings = settingsIn(text, path);
  const valuesOf = (some: Setting[]): string[] => some.map(([, value]) => value);
  const byName = Map.groupBy(settings, ([name]) => variableName(name));
  // Where names repeat, as in the sections of a YAML file, each password needs a host, and all must be local.
  const passwords = [...byName].flatMap(([name, same]) => {
    if (!PASSWORD_NAME.test(name)) return [];
    const hosts = valuesOf(HOST_NAMES.flatMap((host) => byName.get(name.replace(PASSWORD_NAME, host)) ?? []));
    return hosts.length >= same.length && hosts.every((host) => LOCAL.test(host)) ? valuesOf(same) : [];
  });
  const addresses = Map.groupBy(
    valuesOf(settings).filter((value) => ADDRESS.test(value)),
    (value) => LOCAL.test(value),
  );
  const [local, remote] = [[...passwords, ...(addresses.get(true) ?? [])], addresses.get(false) ?? []];
  const named = valuesOf(settings.filter(([name]) => passed.includes(name)));
  return (secret) => {
    const isIn = (values: string[]): boolean => values.some((value) => value.includes(secret));
    return isIn(named) || (isIn(local) && !isIn(remote) && !wasMasked(secret));
  };
}
