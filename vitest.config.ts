import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    // The tests with other agents' clients need what scripts/test-clients.sh sets up.
    include: [process.env.CLIENTS_BIN ? "test/clients/*.test.ts" : "test/**/*.test.ts"],
    exclude: process.env.CLIENTS_BIN ? [] : ["test/clients/**"],
    setupFiles: ["test/support/seed.ts"],
    // These only end a hang: most tests start a real service and a real Pi, on a machine that may be busy.
    testTimeout: 90_000,
    hookTimeout: 60_000,
    maxWorkers: "100%",
  },
});
