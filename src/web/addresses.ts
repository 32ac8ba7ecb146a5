import ipaddr from "ipaddr.js";

const LOCAL_NAME = /^[^.]*$|\.(localhost|local|localdomain|internal|intranet|lan|home|corp|private|arpa|onion)$/;
/** Azure's host agent, the one special address that lies in a public range. */
const SPECIAL = ["168.63.129.16"];

export function isPublicAddress(address: string): boolean {
  if (!ipaddr.isValid(address)) return false;
  const parsed = ipaddr.process(address);
  // Only 2000::/3 is allocated for public IPv6. Other ranges include forms that wrap an IPv4 address.
  const isAllocated = parsed.kind() === "ipv4" || parsed.match(ipaddr.parseCIDR("2000::/3"));
  return isAllocated && parsed.range() === "unicast" && !SPECIAL.includes(parsed.toString());
}

/** Why a URL may not be fetched, as far as can be told without looking its name up. */
export function blockReasonOf({ protocol, username, password, hostname }: URL): string | undefined {
  if (protocol !== "http:" && protocol !== "https:") return "only http and https can be fetched";
  if (username || password) return "a URL may not hold credentials";
  const host = hostname.replace(/^\[|\]$|\.+$/g, "");
  if (ipaddr.isValid(host)) return isPublicAddress(host) ? undefined : `${host} is a private or special address`;
  return LOCAL_NAME.test(host) ? `${host} is a local name` : undefined;
}
