import { type Browser, chromium } from "playwright-core";
import which from "which";

const BROWSERS = ["chromium", "chromium-browser", "google-chrome"];

/** The machine's own Chromium. */
export function launchBrowser(): Promise<Browser> {
  const executablePath = BROWSERS.flatMap((name) => which.sync(name, { nothrow: true }) ?? [])[0];
  return chromium.launch({ executablePath, args: ["--disable-quic"] });
}
