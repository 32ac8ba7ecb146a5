import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { defineConfig } from "vitest/config";

// These suites need what their scripts in scripts/ set up.
const localModel = process.env.LLAMA_SERVER &&
  process.env.LOCAL_MODEL && { include: ["test/local-model/*.test.ts"], exclude: [], testTimeout: 600_000 };
const clients = process.env.CLIENTS_BIN && { include: ["test/clients/*.test.ts"], exclude: [] };
const projects = process.env.PROJECTS_DIR && {
  include: ["test/projects/*.test.ts"],
  exclude: [],
  testTimeout: 300_000,
  hookTimeout: 600_000,
  maxConcurrency: 3,
};

/** An import of a helper that starts a real service, Pi, cluster or browser. */
const END_TO_END_IMPORT = /from "[^"]*\/(support\/(world|parent|cluster|browser)|bench\/[\w-]+)\.ts"/;

/** The end-to-end tests of the quick subset. They must be fast, and need no system package. */
const QUICK_END_TO_END = [
  "test/host/models.test.ts",
  "test/service/api/connections.test.ts",
  "test/service/runs/outcomes.test.ts",
  "test/service/runs/queue.test.ts",
];

/** For `npm run test:quick`. A test file that imports no end-to-end helper joins by itself. */
function quickTests(): string[] {
  const root = import.meta.dirname;
  const isPure = (path: string): boolean => !END_TO_END_IMPORT.test(readFileSync(join(root, path), "utf8"));
  return [...globSync("test/**/*.test.ts", { cwd: root }).filter(isPure), ...QUICK_END_TO_END];
}

export default defineConfig(({ mode }) => ({
  test: {
    include: mode === "quick" ? quickTests() : ["test/**/*.test.ts"],
    exclude: ["test/clients/**", "test/local-model/**", "test/projects/**"],
    setupFiles: ["test/support/seed.ts"],
    // These only end a hang: most tests start a real service and a real Pi, on a machine that may be busy.
    testTimeout: 90_000,
    hookTimeout: 60_000,
    maxWorkers: "100%",
    ...(clients || localModel || projects),
  },
}));
