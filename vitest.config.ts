import { defineConfig } from "vitest/config";

// These two suites need what scripts/test-clients.sh and scripts/test-projects.sh set up.
const clients = process.env.CLIENTS_BIN && { include: ["test/clients/*.test.ts"], exclude: [] };
const projects = process.env.PROJECTS_DIR && {
  include: ["test/projects/*.test.ts"],
  exclude: [],
  testTimeout: 300_000,
  hookTimeout: 600_000,
  maxConcurrency: 3,
};

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    exclude: ["test/clients/**", "test/projects/**"],
    setupFiles: ["test/support/seed.ts"],
    // These only end a hang: most tests start a real service and a real Pi, on a machine that may be busy.
    testTimeout: 90_000,
    hookTimeout: 60_000,
    maxWorkers: "100%",
    ...(clients || projects),
  },
});
