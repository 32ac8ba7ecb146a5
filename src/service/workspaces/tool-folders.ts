import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type Mount, mountAt, type RunPaths } from "../../core/protocol/workspace.ts";
import { pick, type Variables } from "../../core/variables.ts";
import { CACHE_VARIABLES, PACKAGE_CACHES, TOOL_FOLDERS } from "../../guard/policy/known-paths.ts";
import { realPathOf, realPathsSince } from "../../guard/policy/real-path.ts";
import { SERVER_REGISTRIES } from "../../guard/sandbox/build-servers.ts";
import { homeOf } from "../../system/locations.ts";
import { moveTree, statsInside } from "../../workspace/files.ts";
import { TemporaryMounts } from "./temporary-mounts.ts";

const CACHE_TOPS = [...new Set(PACKAGE_CACHES.map((path) => path.split("/")[0] ?? ""))];
const PATHS_FRESH_MS = 1000;
const MAX_NAMES = 200;

/** The folders outside the project in which tools expect to write: /tmp, their own in the home folder, and caches. */
export class ToolFolders {
  readonly #paths: RunPaths;
  readonly #env: Variables;
  readonly #real = realPathsSince(performance.now() - PATHS_FRESH_MS);

  constructor(paths: RunPaths, env: Variables) {
    this.#paths = paths;
    this.#env = env;
  }

  /** Covers these folders with throwaway layers. Only a writer in place writes the real caches. */
  async mounts(temporaryMounts: TemporaryMounts): Promise<Mount[]> {
    const { root, live, kind } = this.#paths;
    const home = this.#real(homeOf(this.#env));
    const isTaken = (path: string): boolean => [root, ...live].some((folder) => isWithin(folder, path));
    const isOrdinary = (name: string): boolean => !name.startsWith(".") && !CACHE_TOPS.includes(name);
    const mounts: Mount[] = [];
    const cover = async (path: string, staysReal?: (name: string) => boolean): Promise<void> => {
      if (path !== "/" && !isTaken(path) && existsSync(path))
        mounts.push(...(await temporaryMounts.mountsFor(path, staysReal)));
    };
    await cover(this.#real("/tmp"));
    await cover(home, isOrdinary);
    for (const path of this.#named().map(this.#real)) {
      const nearest = mountAt(mounts, path);
      if (!nearest || (nearest.grant === "read" && nearest.path !== path)) await cover(path);
    }
    const lasting =
      kind === "in-place" ? this.caches().filter((path) => existsSync(path) && !isWithin(root, path)) : [];
    const all = [...mounts, ...lasting.map((path): Mount => ({ path, grant: "write" }))];
    // Keep the last mount for each path, and none inside a folder that the user has opened.
    const unique = [...new Map(all.map((mount) => [mount.path, mount])).values()];
    const isShown = ({ path }: Mount): boolean =>
      !isTaken(path) && !lasting.some((top) => top !== path && isWithin(top, path));
    return [...unique.filter(isShown), ...this.serverRegistries().map((path) => temporaryMounts.emptyMountFor(path))];
  }

  serverRegistries(): string[] {
    return SERVER_REGISTRIES.map((path) => this.#real(join(homeOf(this.#env), path))).filter(existsSync);
  }

  caches(): string[] {
    const named = Object.entries(TOOL_FOLDERS).flatMap(([name, parts]) =>
      parts.flatMap((part) =>
        this.#env[name]?.startsWith("/") ? join(this.#env[name].split(":")[0] ?? "", part) : [],
      ),
    );
    const inHome = PACKAGE_CACHES.map((path) => join(homeOf(this.#env), path));
    return [...inHome, ...named, ...this.#pnpmStore()].map(this.#real);
  }

  /** The missing caches that a tool would create: the two that most use, and those of the tools that are there. */
  expectedCaches(): string[] {
    const home = this.#real(homeOf(this.#env));
    const isExpected = (path: string): boolean =>
      dirname(path) === home ? /\/\.(cache|npm)$/.test(path) : existsSync(dirname(path));
    return this.caches().filter((path) => !existsSync(path) && isExpected(path));
  }

  /** The variables that point tools at their caches. Without `hasLayers`, they get empty caches in the temp folder. */
  variables(hasLayers: boolean): Variables {
    const temp = join(this.#paths.scratch, "tmp");
    const empty = hasLayers || this.#paths.kind === "in-place" ? [] : CACHE_VARIABLES;
    // pnpm would choose another store, since it cannot link from its own across mounts, and then refuse to use it.
    const store = this.#pnpmStore().flatMap((path) =>
      ["npm", "pnpm"].map((tool) => [`${tool}_config_store_dir`, path]),
    );
    return {
      ...Object.fromEntries(empty.map((name) => [name, join(temp, ".cache", name.toLowerCase())])),
      ...pick(Object.fromEntries(store), (name) => !(name in this.#env)),
    };
  }

  /** Moves the caches that the run created from its layer to the home folder, as they could not be mounted before. */
  keepNewCaches(layers: string): void {
    const home = this.#real(homeOf(this.#env));
    for (const path of PACKAGE_CACHES.filter((one) => !existsSync(join(home, one)))) {
      const [top = "", ...rest] = path.split("/");
      const places = [
        [TemporaryMounts.layerOf(layers, home), path],
        [TemporaryMounts.layerOf(layers, realPathOf(join(home, top))), rest.join("/")],
      ];
      const [layer, inner = ""] = places.find(([one = "", name = ""]) => statsInside(one, name)?.isDirectory()) ?? [];
      if (!layer) continue;
      mkdirSync(dirname(join(home, path)), { recursive: true });
      moveTree(join(layer, inner), join(home, path));
    }
  }

  /** Moves the files that `text` mentions from the layers to `target`, and returns their names. */
  keepNamedFiles(layers: string, text: string, target: string): string[] {
    const home = this.#real(homeOf(this.#env));
    const names = new Set(text.match(/(?<![\w.])~?\/[\w./@+-]*\w/g)?.slice(0, MAX_NAMES));
    return [...names].flatMap((name) => {
      const path = resolve(name.replace(/^~/, home));
      const top = [home, this.#real("/tmp")].find((folder) => path !== folder && isWithin(folder, path));
      const [layer, inner] = top ? [TemporaryMounts.layerOf(layers, top), relative(top, path)] : [];
      if (!layer || !inner || !statsInside(layer, inner)?.isFile() || existsSync(path)) return [];
      mkdirSync(dirname(join(target, path)), { recursive: true });
      moveTree(join(layer, inner), join(target, path));
      return name;
    });
  }

  #named(): string[] {
    const named = Object.keys(TOOL_FOLDERS).flatMap((name) => this.#env[name]?.split(":")[0] ?? []);
    const inHome = CACHE_TOPS.map((name) => join(homeOf(this.#env), name));
    return [...inHome, ...named, ...this.#pnpmStore()].filter((path) => path.startsWith("/"));
  }

  /** The project's pnpm store. A worker can edit the file that names it, so only a store's usual names are accepted. */
  #pnpmStore(): string[] {
    const file = join(this.#paths.root, "node_modules/.modules.yaml");
    const text = existsSync(file) ? readFileSync(file, "utf8") : "";
    const store = /^\s*"?storeDir"?: "?(\/.*(?:pnpm\/store|\/\.?pnpm-store))\/v\d+"?,?$/m.exec(text)?.[1];
    return store && /pnpm.store$/.test(realPathOf(store)) ? [store] : [];
  }
}
