import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type BuildOptions, build, type Plugin } from "esbuild";
import { configJsonSchema } from "../src/config/schema.ts";

process.chdir(join(import.meta.dirname, ".."));
rmSync("dist", { recursive: true, force: true });

// CommonJS starts sooner: importing a built-in module from ESM loads everything that it exports.
const program: BuildOptions = { format: "cjs", define: { "import.meta.dirname": "__dirname" } };
// Pi's loader compiles all that it loads with Babel, which takes over a second for one of these on a cold cache. So it
// gets only a short file, which hands the running Pi's packages to a bundle that Node loads by itself.
const EXTENSIONS = { host: "src/host/main.ts", deputy: "src/extension/main.ts" };
const PI_PACKAGES = ["pi-ai", "pi-coding-agent", "pi-tui"].map((name) => `@earendil-works/${name}`);
const extension: BuildOptions = {
  ...program,
  external: PI_PACKAGES,
  banner: { js: "module.exports = (require, module) => {" },
  footer: { js: "return module.exports.default;\n};" },
};
const loaderOf = (name: string): string => `${PI_PACKAGES.map((id, n) => `import * as pi${n} from "${id}";`).join("\n")}

const packages = { ${PI_PACKAGES.map((id, n) => `"${id}": pi${n}`).join(", ")} };
const load = process.getBuiltinModule("node:module").createRequire(import.meta.url);
const bundle = load.resolve("./${name}-extension.cjs");
// A reload after an update must read the new file.
delete load.cache[bundle];
export default load(bundle)((id) => packages[id] ?? load(id), {});
`;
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
  { ...program, entryPoints: ["src/workspace/copies/copy-thread.ts"], outfile: "dist/copy-thread.cjs" },
  { format: "esm", entryPoints: ["src/client/index.ts"], outfile: "dist/index.js" },
  ...Object.entries(EXTENSIONS).map(([name, entry]) => ({
    ...extension,
    entryPoints: [entry],
    outfile: `dist/${name}-extension.cjs`,
  })),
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

// Named .ts so that Pi's loader binds the imports to the running Pi. As .js they could reach another copy.
for (const name of Object.keys(EXTENSIONS)) writeFileSync(`dist/${name}.ts`, loaderOf(name));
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
