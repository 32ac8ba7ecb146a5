import { existsSync } from "node:fs";
import { basename } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { pinnedFolders, type ShellView } from "../../core/protocol/workspace.ts";
import { describeScope } from "../../core/run/scope.ts";
import { formatList } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { steadyNow } from "../../system/clock.ts";
import { homeOf } from "../../system/locations.ts";
import { exposedSockets } from "../sandbox/landlock/launcher.ts";
import type { Policy } from "./policy.ts";

const MAX_NAMED = 20;
const LOGINS_FRESH_MS = 5000;

/** Tells the worker where it may write, after a file tool or a command was refused. */
export function adviceOnWriting({ paths, temp }: Policy): string {
  if (!paths.scope) return `You are read-only: nothing that you write lasts. For scratch files use ${temp} ($TMPDIR).`;
  const where = describeScope(paths.scope).slice(0, MAX_NAMED).join(", ");
  return `You may write only ${where} and ${temp} ($TMPDIR), and never git's hooks and config or .pi. Your caller can open other folders with sandbox.write in deputy.json.`;
}

export const adviceOnReading = (path: string, policy: Policy): string =>
  policy.isHiddenByUser(path)
    ? `${path} is closed to you by sandbox.hide in deputy.json.`
    : `${path} may hold credentials or private state, and cannot be read. Your caller can open it with sandbox.read in deputy.json.`;

interface AdviceContext {
  policy: Policy;
  env: Variables;
  /** Names of the variables that were removed from the shell's environment. */
  withheld: string[];
  view?: ShellView;
}

function adviceOnFailedWrite({ policy, view }: AdviceContext, output: string): string {
  const locked = view?.locked?.find((path) => output.includes(basename(path)));
  const masked = view?.masked?.find((path) => output.includes(basename(path)));
  if (masked)
    return `${masked} is shown with masks for its secrets, so it cannot be moved or replaced. Use the edit tool, or write into it with > or >>.`;
  const pinned =
    view &&
    /busy/.test(output) &&
    pinnedFolders(view, policy.paths.cwd).find((path) => output.includes(basename(path)));
  if (pinned && !locked)
    return `${pinned} holds a file that is too large to be saved for an undo, so it cannot be moved.`;
  if (!locked) return adviceOnWriting(policy);
  return `${locked} is too large to be saved for an undo, so it is read-only. Your caller can open it with sandbox.write in deputy.json.`;
}

function adviceOnClosedPaths({ policy, view }: Pick<AdviceContext, "policy" | "view">): string | false {
  if (view?.confinement.kind !== "landlock" || policy.paths.kind !== "in-place") return false;
  const closed = [...(view.locked ?? []), ...policy.hiddenBelow(policy.paths.root).filter((path) => existsSync(path))];
  return (
    closed.length > 0 &&
    `${formatList(closed)} must stay closed, so the shell cannot add, replace or remove entries in the folders above. The write and edit tools can. To lift this, make bubblewrap work, or list what is too large to be saved for an undo in sandbox.write.`
  );
}

/** Landlock refuses a read and a write with the same error. */
function adviceOnDenial({ policy, view }: AdviceContext): string | false {
  if (view?.confinement.kind !== "landlock") return false;
  return [
    adviceOnWriting(policy),
    view.relocated && `Your copy of the project is ${view.relocated}, and ${policy.paths.root} itself is closed.`,
    adviceOnClosedPaths({ policy, view }),
  ]
    .filter(Boolean)
    .join(" ");
}

export function adviceOnSockets({ policy, view }: Pick<AdviceContext, "policy" | "view">): string | false {
  const sockets = view ? exposedSockets(view, policy) : [];
  return (
    sockets.length > 0 &&
    `The shell cannot make Unix sockets, because this kernel's Landlock cannot close only those that lead out of the sandbox: ${formatList(sockets)}. Use TCP instead: "node --import tsx" in place of tsx, and in Python SyncManager(address=("127.0.0.1", 0)) in place of Manager(). To lift this, make bubblewrap work, or open those sockets with sandbox.read in deputy.json.`
  );
}

/** The limits of Landlock that can block ordinary work. The user is told of those that the worker runs into. */
export const limitsOf = (context: Pick<AdviceContext, "policy" | "view">): string[] =>
  [adviceOnSockets(context), adviceOnClosedPaths(context)].filter((limit) => limit !== false);

/** Each way in which the sandbox makes a command fail, with its cause and the setting that lifts it. */
const REFUSALS: [RegExp, (context: AdviceContext, output: string) => string | false][] = [
  [
    /could not (write|lock) config file/,
    () =>
      "Git's config is read-only for a writer in place, since it can name programs. In a worktree it can be written.",
  ],
  [/Read-only file system|EROFS|Operation not permitted|Device or resource busy/, adviceOnFailedWrite],
  [/[:\]] [Pp]ermission denied(?! \(publickey)/, adviceOnDenial],
  [/[Aa]ddress family not supported|EAFNOSUPPORT/, adviceOnSockets],
  [
    /Invalid cross-device link|EXDEV/,
    ({ view }) =>
      view?.confinement.kind !== "landlock" &&
      "That folder is shown through an overlay or a mount, so it cannot be renamed in one step. Use mv, and then git add -A. Your caller can have plain copies with workspace.overlay set to false in deputy.json.",
  ],
  [
    /Value too large for defined data type|EOVERFLOW/,
    () =>
      "That file has another owner or group, so it cannot be changed through an overlay. Your caller can have plain copies with workspace.overlay set to false in deputy.json.",
  ],
  [
    /Permission denied \(publickey|Host key verification failed|could not read Username|gh auth login|Unable to locate credentials|\bE?401 Unauthorized|ENEEDAUTH|No secret key/,
    () =>
      "Logins are withheld from you. Your caller can open a file with sandbox.read, or a variable with secrets.pass, in deputy.json.",
  ],
  [
    /docker\.sock|Docker daemon|podman\.sock|valid Docker environment/,
    () => "Docker's socket is closed, since it leads out of the sandbox. Your caller can open it with sandbox.read.",
  ],
  [
    /Could not resolve|EAI_AGAIN|ENOTFOUND|ECONNREFUSED|Connection refused|[Nn]etwork is unreachable|ENETUNREACH|failure in name resolution/,
    ({ policy }) => !policy.settings.network && "The network is closed to you, by sandbox.network or by your agent.",
  ],
  [
    /NVIDIA driver|[Nn]o CUDA|cudaErrorNoDevice/,
    ({ policy }) => !policy.settings.gpu && "The GPU is closed to you. Your caller can open it with sandbox.gpu.",
  ],
];
/** How many leading REFUSALS also count when the command exits 0, as a script or a pipeline often does after a failure. */
const SILENT_REFUSALS = 4;
const ANY_REFUSAL = new RegExp(REFUSALS.map(([pattern]) => pattern.source).join("|"), "g");

/** Watches a command's output for signs that the sandbox refused something. */
export class Refusals {
  readonly #matches = new Set<string>();
  #tail = "";

  read(text: string): void {
    const recent = this.#tail.slice(-60) + text;
    for (const [match] of recent.matchAll(ANY_REFUSAL)) this.#matches.add(match);
    this.#tail = (this.#tail + text).slice(-2000);
  }

  /** Most matches count only if the command failed: one that worked may have printed a log or a source file. */
  adviceFor(command: string, hasFailed: boolean, context: AdviceContext): string[] {
    const { policy, env, withheld, view } = context;
    const matches = [...this.#matches].join("\n");
    const all = REFUSALS.filter(([pattern], index) => (hasFailed || index < SILENT_REFUSALS) && pattern.test(matches));
    const known = all[0] === REFUSALS[0] ? all.filter((refusal) => refusal !== REFUSALS[1]) : all;
    const expanded = hasFailed ? `${command}\n${this.#tail}`.replace(/(~|\$HOME)\//g, () => `${homeOf(env)}/`) : "";
    // Ignore the run's saved outputs and its copy of the project, which are readable although they are in a hidden folder.
    const text = expanded.replaceAll(policy.paths.logs, "").replaceAll(view?.relocated ?? "", "");
    const isHiddenFromIt = (path: string): boolean =>
      !isWithin(path, policy.temp) && !isWithin(path, policy.paths.root);
    const hidden = text && policy.hiddenBelow("/").find((path) => text.includes(path) && isHiddenFromIt(path));
    const variable = withheld.find((name) => name.length > 4 && text.includes(name));
    return [
      ...known.map(([, advise]) => advise(context, this.#tail)),
      text.includes("[secret:") &&
        view?.masked?.length &&
        `Your shell has masks in place of the secrets in ${formatList(view.masked)}. Your caller can pass one with secrets.pass.`,
      hidden && existsSync(hidden) && adviceOnReading(hidden, policy),
      variable && `${variable} looks secret, so it is withheld from you. Your caller can pass it with secrets.pass.`,
    ].filter((advice): advice is string => Boolean(advice));
  }
}

let logins = { at: 0, key: "", found: [] as string[] };

/** Describes the sandbox for the system prompt. All runs of an agent get the same text, so providers cache it. */
export function describeSandbox({ policy, env, withheld }: AdviceContext): string {
  const { settings, paths, credentials } = policy;
  const key = credentials.join();
  if (logins.key !== key || steadyNow() - logins.at > LOGINS_FRESH_MS) {
    const found = credentials.filter((path) => !path.endsWith("_history") && existsSync(path));
    logins = { at: steadyNow(), key, found };
  }
  const files = settings.sandbox ? logins.found.map((path) => path.replace(homeOf(env), "~")) : [];
  const names = [...files, ...withheld.toSorted()];
  const more = names.length > MAX_NAMED ? " and others" : "";
  const reader = settings.sandbox
    ? "You are read-only. You can still build and run tests, but nothing that you write lasts."
    : "You are read-only: change nothing.";
  return [
    !paths.scope && reader,
    settings.sandbox &&
      "Outside the project, only /tmp and the home folder's tool folders can be written, and not to last.",
    !settings.network && "The network is closed.",
    names.length > 0 && `These logins are withheld from you: ${names.slice(0, MAX_NAMED).join(", ")}${more}.`,
  ]
    .filter(Boolean)
    .join("\n");
}
