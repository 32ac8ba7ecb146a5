import { ancestors } from "../../core/paths.ts";
import { type Mount, mountAt, type ShellView } from "../../core/protocol/workspace.ts";
import { HARMLESS_SOCKET } from "../policy/known-paths.ts";
import { byPrecedence, type Policy } from "../policy/policy.ts";

const quote = (text: string): string => `"${text.replace(/["\\]/g, "\\$&")}"`;

/** Only the services that are named can be reached. Others, such as the clipboard and launchd, would act for the worker. */
const services = (names: string): string =>
  `(allow mach-lookup ${names.replace(/\S+/g, '(global-name "com.apple.$&")')})`;

const BASE = [
  "(version 1)",
  "(deny default)",
  "(allow process-exec process-fork file-read* pseudo-tty ipc-posix* ipc-sysv* user-preference-read)",
  // Other processes have the user's secrets in their arguments and environments.
  '(allow sysctl-read) (deny sysctl-read (sysctl-name-prefix "kern.procargs")) (deny process-info*)',
  "(allow signal process-info* mach-priv-task-port (target same-sandbox))",
  // Java and V8 ask about the processor with calls that count as writes.
  '(allow sysctl-write (sysctl-name "kern.grade_cputype" "kern.tcsm_enable"))',
  '(allow iokit-get-properties) (allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))',
  // An XPC service runs outside the sandbox, and is looked up by a name of another kind.
  '(deny mach-lookup (xpc-service-name-prefix ""))',
  services("system.opendirectoryd.libinfo system.opendirectoryd.membership bsd.dirhelper PowerManagement.control"),
  services("logd system.logger system.notification_center FSEvents fonts FontObjectsServer"),
  "(allow system-socket (socket-domain AF_UNIX) (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))",
  '(allow file-write* file-ioctl (regex #"^/dev/(null|zero|u?random|tty|ptmx|dtracehelper|fd/[0-9]+)$"))',
  // Of the terminals, only those that were opened in the sandbox can be used.
  '(deny file-read-data (regex #"^/dev/ttys"))',
  '(allow file-read-data file-write* (require-all (regex #"^/dev/ttys") (extension "com.apple.sandbox.pty")))',
  '(allow file-ioctl (regex #"^/dev/ttys"))',
  // F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file that is open only for reading.
  "(deny system-fcntl (fcntl-command 80 110))",
  // mktemp, the shims behind git and make, and the here-documents of Apple's bash all ignore TMPDIR.
  '(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/[TC]/") (regex #"^/private/var/tmp/sh-thd"))',
];

const OPEN_NETWORK = [
  "(allow network-bind network-inbound network-outbound) (deny network-outbound (remote unix-socket))",
  '(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))',
  services("dnssd.service networkd SystemConfiguration.DNSConfiguration SystemConfiguration.configd"),
  // TLS checks certificates through these.
  services("SecurityServer trustd.agent ocspd"),
];
const CLOSED_NETWORK = [
  '(allow network-bind) (allow network-inbound (local unix-socket) (local ip "localhost:*"))',
  '(allow network-outbound (remote ip "localhost:*"))',
];
const GPU = '(allow iokit-open) (allow mach-lookup (xpc-service-name "com.apple.MTLCompilerService"))';

const denyWriting = (path: string): string => `(deny file-write* (literal ${quote(path)}))`;

function clausesOf({ path, grant }: Mount): string[] {
  const subpath = `(subpath ${quote(path)})`;
  return [
    `(${grant === "hidden" ? "deny" : "allow"} file-read-data file-read-xattr ${subpath})`,
    `(${grant === "write" ? "allow" : "deny"} file-write* ${subpath})`,
    // A subpath does not match the first creation of its own top.
    ...(grant === "write" ? [] : [denyWriting(path)]),
  ];
}

/** The policy as a profile for macOS's `sandbox-exec`, in which the last clause that matches decides. */
export function seatbeltProfile(policy: Policy, view: ShellView): string {
  const { temp, paths, settings } = policy;
  // Nothing is mounted, so a rule for a link's path is a rule for what it leads to.
  const rules = policy
    .mountsFor(view)
    .map(({ path, grant, source = path }) => ({ path: source, grant }))
    .sort(byPrecedence);
  // The project may hold hidden folders with sockets in them, as the home folder does.
  const sockets = [
    ...[temp, view.relocated ?? paths.root, ...policy.openedByUser].map((path): Mount => ({ path, grant: "read" })),
    ...rules.filter(({ grant }) => grant === "hidden"),
  ].sort(byPrecedence);
  // A rule holds for a path, so renaming a folder above it would take the files out of its reach.
  const pinned = [...new Set(rules.flatMap(({ path }) => ancestors(path)))].filter(
    (path) => (mountAt(rules, path)?.grant ?? "write") === "write",
  );
  return [
    ...BASE,
    ...(settings.gpu ? [GPU] : []),
    ...(settings.network ? OPEN_NETWORK : CLOSED_NETWORK),
    `(allow network-outbound (remote unix-socket (path-regex #"${HARMLESS_SOCKET.source.replaceAll("\\/", "/")}")))`,
    ...sockets.map(
      ({ path, grant }) =>
        `(${grant === "hidden" ? "deny" : "allow"} network-outbound (remote unix-socket (subpath ${quote(path)})))`,
    ),
    ...rules.flatMap(clausesOf),
    // The rules name what a protected link leads to, and the link itself must not be replaced either.
    ...paths.protected.map(denyWriting),
    ...pinned.map((path) => `(deny file-write-unlink (literal ${quote(path)}))`),
  ].join("\n");
}
