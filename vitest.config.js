import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const root = fileURLToPath(new URL('.', import.meta.url));

/** One tier of tests: a folder under test/. */
function tier(name, options) {
  return { extends: true, test: { name, include: [`test/${name}/**/*.test.ts`], ...options } };
}

const realProcesses = { testTimeout: 180_000, hookTimeout: 600_000, globalSetup: ['test/support/build-setup.ts'] };

export default defineConfig({
  resolve: { alias: [{ find: /^#(\w+\/.*)$/, replacement: `${root}$1.ts` }] },
  test: {
    // Tests of real processes wait as much as they work. More workers than cores would starve brokers of their leases.
    maxWorkers: availableParallelism(),
    // Reading a machine's extra certificates costs each Node process that a test starts a fifth of a second.
    env: { NODE_EXTRA_CA_CERTS: '' },
    restoreMocks: true,
    experimental: { fsModuleCache: true },
    expect: { poll: { timeout: 20_000 } },
    projects: [
      tier('unit', { testTimeout: 60_000, isolate: false }),
      tier('simulation', {
        testTimeout: 600_000,
        isolate: false,
        server: { deps: { external: [/dist\/simulator-/] } },
      }),
      tier('kafka', { ...realProcesses, globalSetup: [...realProcesses.globalSetup, 'test/kafka/broker-setup.ts'] }),
      tier('system', realProcesses),
    ],
  },
});
