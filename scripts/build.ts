import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type BuildOptions, build, type Plugin } from "esbuild";
import { configJsonSchema } from "../src/config/schema.ts";

process.chdir(join(import.meta.dirname, ".."));
rmSync("dist", { recursive: true, force: true });

// CommonJS starts sooner: importing a built-in module from ESM loads everything that it exports.
const program: BuildOptions = { format: "cjs", define: { "import.meta.dirname": "__dirname" } };
// Pi's loader resolves and wraps every import statement, which would double what the extension adds to Pi's start.
const directBuiltIns: Plugin = {
  name: "direct-built-ins",
  setup(bundler) {
    bundler.onResolve({ filter: /^node:/ }, ({ path }) => ({ path, namespace: "built-in" }));
    bundler.onLoad({ filter: /^/, namespace: "built-in" }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule("${path}");`,
    }));
  },
};
const extension: BuildOptions = {
  format: "esm",
  external: ["@earendil-works/*", "./owner-mode.ts", "./parse-command.ts"],
  plugins: [directBuiltIns],
  minifyWhitespace: true,
};
// The page shares pure modules with the rest, and none of their parts that need Node.
const dropBuiltIns: Plugin = {
  name: "drop-built-ins",
  setup(bundler) {
    bundler.onResolve({ filter: /^node:/ }, () => ({ external: true, sideEffects: false }));
    bundler.onEnd(({ metafile }) => {
      const needed = Object.values(metafile?.outputs ?? {}).flatMap(({ imports }) => imports);
      return { errors: needed.map(({ path }) => ({ text: `The page uses code that needs ${path}.` })) };
    });
  },
};
const page: BuildOptions = {
  format: "esm",
  platform: "browser",
  target: "es2024",
  minify: true,
  plugins: [dropBuiltIns],
};
const targets: BuildOptions[] = [
  { ...program, entryPoints: ["src/cli/bin.ts"], outfile: "dist/deputy.cjs", external: ["./cli.cjs"] },
  { ...program, entryPoints: ["src/cli/main.ts"], outfile: "dist/cli.cjs", external: ["./mcp.cjs", "./dashboard.cjs"] },
  {
    ...program,
    entryPoints: ["src/web/main.ts"],
    outfile: "dist/web.cjs",
    minify: true,
    external: ["canvas"],
    logOverride: { "empty-import-meta": "silent" },
  },
  { ...program, entryPoints: ["src/mcp/main.ts"], outfile: "dist/mcp.cjs" },
  { ...program, entryPoints: ["src/config/roster.ts"], outfile: "dist/roster.cjs", minify: true },
  { ...program, entryPoints: ["src/dashboard/main.ts"], outfile: "dist/dashboard.cjs" },
  { ...page, entryPoints: ["src/dashboard/page/app.tsx"], outfile: "dist/page/app.js" },
  {
    ...program,
    entryPoints: ["src/service-main.ts"],
    outfile: "dist/service.cjs",
    external: ["bullmq", "ioredis", "@reflink/reflink"],
    // The isolate's package finds its files by `import.meta.url` only where it is not told where they are.
    logOverride: { "empty-import-meta": "silent" },
  },
  { ...program, entryPoints: ["@earendil-works/pi-codemode/worker"], outfile: "dist/isolate.cjs" },
  {
    ...program,
    entryPoints: ["src/guard/sandbox/landlock/main.ts"],
    outfile: "dist/landlock.cjs",
    external: ["koffi"],
  },
  { format: "esm", entryPoints: ["src/client/index.ts"], outfile: "dist/index.js" },
  // Named .ts so that Pi's loader binds the imports to the running Pi. As .js they could reach another copy.
  { format: "esm", entryPoints: ["src/host/main.ts"], outfile: "dist/host.ts", external: ["@earendil-works/*"] },
  { ...extension, entryPoints: ["src/extension/main.ts"], outfile: "dist/deputy.ts" },
  { ...extension, entryPoints: ["src/extension/owner/owner-mode.ts"], outfile: "dist/owner-mode.ts" },
  { ...extension, entryPoints: ["src/extension/parse-command.ts"], outfile: "dist/parse-command.ts" },
];
const results = await Promise.all(
  targets.map((target) =>
    build({
      bundle: true,
      platform: "node",
      target: "node22",
      mainFields: ["module", "main"],
      metafile: true,
      ...target,
    }),
  ),
);

copyFileSync(new URL(import.meta.resolve("quickjs-wasi/quickjs.wasm")), "dist/quickjs.wasm");

const inputs = results.flatMap((result) => Object.keys(result.metafile?.inputs ?? {}));
const bundled = new Set(inputs.flatMap((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
const licences = [...bundled].sort().flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => /^licen[sc]e/i.test(name))
    .map((name) => `# ${folder.split("node_modules/").at(-1)}\n\n${readFileSync(join(folder, name), "utf8")}`),
);
writeFileSync("dist/BUNDLED-LICENSES.txt", licences.join("\n\n"));
writeFileSync("dist/deputy.schema.json", `${JSON.stringify(configJsonSchema(), null, 2)}\n`);

// `pi install git:…` builds without devDependencies, and has no use for type declarations.
const tsc = "node_modules/.bin/tsc";
if (existsSync(tsc)) execFileSync(tsc, ["--project", "tsconfig.types.json"], { stdio: "inherit" });
