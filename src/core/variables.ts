export type Variables = Record<string, string>;

/** Set in every worker's shell, to the id of its run. */
export const WORKER_VARIABLE = "DEPUTY_RUN";
/** Set in all processes of a Landlock sandbox, including its own, to the id of its run. */
export const SANDBOX_VARIABLE = "DEPUTY_SANDBOX";

const SECRET_PART =
  /TOKEN(?!S|IZER)|SECRET|PASS(WORD|WD|PHRASE)|(API|PRIVATE|ACCESS|LICEN[SC]E)KEY|CREDENTIAL|AUTHORIZATION|WEBHOOK|COOKIE/i;
const SECRET_WORD = /(^|_)(KEYS?|PASS|PW|AUTH|PAT|DSN|JWT|CREDS)(_|$)|_PWD$/i;
const SECRET_VALUE =
  /^(Bearer|Basic) \S+$|PRIVATE KEY-----|^(sk|pk|rk|xox[a-z]|gh[pousr]|github_pat|glpat|npm|hf)[-_][\w-]{16,}$|^eyJ[\w-]+\.[\w-]+\./;
const URL_WITH_PASSWORD = /:\/\/([^/\s:@]*:(?!\d+\/)\S{1,200}|[^/\s:@]*:[^/\s@]+|[\w-]{20,})@/;

/** Says where a shell is and what it runs in, and differs between two windows of the same user. */
const INCIDENTAL =
  /^(_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|STY|INIT_CWD|COLOR(TERM|FGBG)|(FORCE|NO)_COLOR|TERM.*|TMUX.*|ZELLIJ.*|KITTY_.*|ITERM_.*|WEZTERM_.*|GHOSTTY_.*|ALACRITTY_.*|VSCODE_.*|VTE_.*|WT_.*|STARSHIP_.*|ATUIN_.*|SSH_(AUTH_SOCK|CLIENT|CONNECTION|TTY)|GPG_TTY|XDG_SESSION_.*|OSC7577_TOKEN|npm_.*|AI_AGENT|PI_(FALLBACK_DISABLE|CODING_AGENT|SESSION_ID|SESSION_FILE|PROVIDER|MODEL|REASONING_LEVEL))$/;

export function looksSecret(name: string, value: string): boolean {
  // Git takes settings from numbered pairs of variables, and fails if one of a pair is missing.
  if (/^GIT_CONFIG_(KEY|VALUE)_\d+$/.test(name)) return false;
  return SECRET_PART.test(name) || SECRET_WORD.test(name) || SECRET_VALUE.test(value) || URL_WITH_PASSWORD.test(value);
}

export function isIncidental(name: string): boolean {
  return INCIDENTAL.test(name);
}

export function pick(variables: Partial<Variables>, keep: (name: string, value: string) => boolean): Variables {
  const kept: Variables = {};
  for (const [name, value] of Object.entries(variables)) {
    if (value !== undefined && keep(name, value)) kept[name] = value;
  }
  return kept;
}

export function splitSecrets(env: Variables = {}): { plain: Variables; secrets: Variables } {
  return { plain: pick(env, (name, value) => !looksSecret(name, value)), secrets: pick(env, looksSecret) };
}
