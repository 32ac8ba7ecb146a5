export const OLDEST_NODE = "22.19.0";
export const OLDEST_GIT = "2.31";
export const PI_PACKAGE = "@earendil-works/pi-coding-agent";
export const OLDEST_PI = "1.11.0";
export const NEWEST_TESTED_PI = "1.11.0";

/** Compares major, minor and patch. Negative when `a` is older. */
export function compareVersions(a: string, b: string): number {
  const [left, right] = [a, b].map((version) => version.split(".", 3).map((part) => Number.parseInt(part, 10)));
  return left?.map((part, index) => part - (right?.[index] ?? 0)).find((difference) => difference !== 0) ?? 0;
}
