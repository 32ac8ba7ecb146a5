import { type Mount, pinnedFolders, type ShellView } from "../../core/protocol/workspace.ts";
import type { Policy } from "../policy/policy.ts";

const quote = (path: string): string => `"${path.replace(/["\\]/g, "\\$&")}"`;

function clausesOf({ path, grant, source = path }: Mount): string[] {
  const subpath = `(subpath ${quote(source)})`;
  if (grant === "hidden") return [`(deny file-read-data file-write* ${subpath})`];
  if (grant === "read") return [`(allow file-read-data ${subpath})`, `(deny file-write* ${subpath})`];
  return [`(allow file-read-data file-write* ${subpath})`];
}

/** The policy as a profile for macOS's `sandbox-exec`, in which the last clause that matches decides. */
export function seatbeltProfile(policy: Policy, view: ShellView): string {
  const { temp, paths, settings } = policy;
  const ownSockets = [temp, view.relocated ?? paths.root].map(
    (path) => `(remote unix-socket (subpath ${quote(path)}))`,
  );
  return [
    "(version 1)",
    "(allow default)",
    "(deny file-write*)",
    '(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (literal "/dev/dtracehelper") (regex #"^/dev/(tty|fd/)"))',
    // Each of these would make a process outside the sandbox act for the worker.
    "(deny appleevent-send lsopen job-creation)",
    '(deny mach-lookup (global-name "com.apple.SecurityServer"))',
    "(deny signal process-info*)",
    "(allow signal process-info* (target same-sandbox))",
    "(deny network-outbound (remote unix-socket))",
    `(allow network-outbound ${ownSockets.join(" ")})`,
    settings.network
      ? '(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))'
      : '(deny network-outbound (remote ip "*:*")) (allow network-outbound (remote ip "localhost:*"))',
    ...policy.mountsFor(view).flatMap(clausesOf),
    ...pinnedFolders(view, paths.cwd).map((path) => `(deny file-write-unlink (literal ${quote(path)}))`),
  ].join("\n");
}
