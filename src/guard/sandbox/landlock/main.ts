/* The launcher. It confines itself as its first argument asks, and then becomes the command in the others. */
import { closeSync, constants, fstatSync, openSync } from "node:fs";
import { constants as os } from "node:os";
import koffi from "koffi";
import { messageOf } from "../../../core/errors.ts";
import { tryOr } from "../../../system/files.ts";
import { ABI, type LandlockRequest, VARIABLE_PREFIX } from "./request.ts";
import { allowRules } from "./rules.ts";
import { socketFilter } from "./seccomp.ts";

/* From linux/landlock.h, linux/prctl.h and linux/capability.h. */
const CALLS = { landlock_create_ruleset: 444, landlock_add_rule: 445, landlock_restrict_self: 446 };
const bits = (...places: number[]): number => places.reduce((all, place) => all | (1 << place), 0);
/** Execute and read. Listing a folder is not controlled, because the folders above a hidden path have no rule. */
const READ = bits(0, 2);
/** Write and truncate. */
const WRITE_FILE = bits(1, 14);
/** Remove, make and move entries. */
const WRITE_FOLDER = bits(4, 5, 7, 8, 9, 10, 12, 13);
const MAKE_DEVICE = bits(6, 11);
const CONNECT = bits(16);
/** Abstract sockets and signals. */
const SCOPES = bits(0, 1);
const PATH_BENEATH = 1;
const O_PATH = 0o10000000;
const [SET_SECCOMP, SECCOMP_FILTER, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS] = [22, 2, 36, 38];
const CAPABILITY_VERSION = 0x20080522;
/** CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER, with which root may still work in other owners' files. */
const ROOT_CAPABILITIES = bits(0, 1, 3);

const libc = koffi.load(null);
const functions = {
  syscall: libc.func("long syscall(long, ...)"),
  prctl: libc.func("int prctl(int, ...)"),
  capget: libc.func("int capget(void *, void *)"),
  capset: libc.func("int capset(void *, void *)"),
  signal: libc.func("void *signal(int, void *)"),
};

function checked(name: string, result: number): number {
  if (result >= 0) return result;
  const errno = koffi.errno();
  throw new Error(`${name}: ${Object.entries(os.errno).find(([, number]) => number === errno)?.[0] ?? errno}`);
}

/** Pads with zeros, since the kernel refuses some calls whose unused arguments are anything else. */
const variadic = (args: (number | Buffer)[]): unknown[] =>
  [...args, 0, 0, 0].slice(0, 4).flatMap((arg) => [typeof arg === "number" ? "long" : "void *", arg]);
const landlock = (name: keyof typeof CALLS, ...args: (number | Buffer)[]): number =>
  checked(name, functions.syscall(CALLS[name], ...variadic(args)));
const prctl = (option: number, ...args: (number | Buffer)[]): number =>
  checked("prctl", functions.prctl(option, ...variadic(args)));
const struct = (...fields: (number | bigint)[]): Buffer => Buffer.from(BigUint64Array.from(fields, BigInt).buffer);

function restrictFiles({ abi, grants, sockets }: LandlockRequest): void {
  const connect = abi >= ABI.socketPaths ? CONNECT : 0;
  const handled = struct(READ | WRITE_FILE | WRITE_FOLDER | MAKE_DEVICE | connect, 0, abi >= ABI.scopes ? SCOPES : 0);
  const ruleset = landlock("landlock_create_ruleset", handled, handled.length);
  const allow = (path: string, rights: number): void => {
    // A link is not followed, because its target has rules of its own.
    const file = tryOr(undefined, () => openSync(path, O_PATH | constants.O_NOFOLLOW));
    if (file === undefined) return;
    const allowed = fstatSync(file).isDirectory() ? rights : rights & ~WRITE_FOLDER;
    // The kernel refuses rules for some special files, which then stay closed.
    tryOr(0, () => landlock("landlock_add_rule", ruleset, PATH_BENEATH, struct(allowed, file)));
    closeSync(file);
  };
  for (const { path, grant } of allowRules(grants))
    allow(path, grant === "write" ? READ | WRITE_FILE | WRITE_FOLDER : READ);
  for (const path of connect ? sockets : []) allow(path, connect);
  landlock("landlock_restrict_self", ruleset);
}

function dropCapabilities(): void {
  const [header, sets] = [Uint32Array.of(CAPABILITY_VERSION, 0), new Uint32Array(6)];
  checked("capget", functions.capget(header, sets));
  const kept = (sets[1] ?? 0) & ROOT_CAPABILITIES;
  checked("capset", functions.capset(header, Uint32Array.of(kept, kept, 0, 0, 0, 0)));
}

function launch(request: LandlockRequest, command: string[]): void {
  prctl(SET_NO_NEW_PRIVS, 1);
  prctl(SET_CHILD_SUBREAPER, 1);
  restrictFiles(request);
  dropCapabilities();
  if (request.closes.unix || request.closes.network) {
    const filter = socketFilter(request.closes);
    prctl(SET_SECCOMP, SECCOMP_FILTER, struct(filter.length / 8, koffi.address(filter)));
  }
  // Node ignores these signals, and the command would inherit that.
  for (const signal of [os.signals.SIGPIPE, os.signals.SIGXFSZ]) functions.signal(signal, null);
  const given = Object.entries(process.env).filter(([name]) => name.startsWith(VARIABLE_PREFIX));
  const env = Object.fromEntries(given.map(([name, value]) => [name.slice(VARIABLE_PREFIX.length), value]));
  process.execve?.(command[0] ?? "", command, env);
}

try {
  const [request, ...command] = process.argv.slice(2);
  if (request) launch(JSON.parse(request), command);
  else {
    // Without arguments it prints the kernel's version of Landlock, once it has proved that it can confine itself.
    const abi = landlock("landlock_create_ruleset", 0, 0, 1);
    if (abi < ABI.truncation) throw new Error(`version ${abi} is too old`);
    launch({ abi, grants: [], sockets: [], closes: { unix: true, network: true } }, ["/bin/sh", "-c", `echo ${abi}`]);
  }
} catch (error) {
  console.error(messageOf(error));
}
process.exitCode = 1;
