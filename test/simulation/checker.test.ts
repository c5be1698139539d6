/** Tests of the simulator itself. */
import { expect, test } from 'vitest';
import { bundleSimulator, SAFEGUARDS } from './bundle.ts';
import type { Fleet } from './fleet.ts';
import { simulate, type SimulationOptions } from './simulate.ts';

test('one seed gives one run', async () => {
  const traceOf = async (seed: number) => {
    const lines: string[] = [];
    const outcome = await simulate(seed, { trace: (line) => lines.push(line) });
    return { ...outcome, lines };
  };
  const fingerprints = new Set<number>();
  for (const seed of [1, 2, 3, 4]) {
    const first = await traceOf(seed);
    expect(await traceOf(seed)).toEqual(first);
    expect((await simulate(seed)).fingerprint, 'tracing changes nothing').toBe(first.fingerprint);
    fingerprints.add(first.fingerprint);
  }
  expect(fingerprints.size).toBe(4);
});

const LOSS = /acknowledged or read.* lost|lost or doubled/;

/** The first seed that loses a write under `weakened` must pass without the harm. */
async function expectCaught(options: SimulationOptions, weakened: typeof simulate): Promise<void> {
  for (let seed = 1; seed <= 40; seed++) {
    const failure = await weakened(seed, options).catch((error: unknown) => error);
    if (!(failure instanceof Error && failure.name === 'Violation' && LOSS.test(failure.message))) continue;
    await simulate(seed, options);
    return;
  }
  expect.unreachable('the checker noticed nothing');
}

test('the checker finds the loss when the fsync is taken out', () => {
  const sabotage = ({ nodes: [{ machine }] }: Fleet) => void (machine.disk.fsync = 'lies');
  return expectCaught({ setUp: 'lone', activity: 'none', faults: ['power cut'] }, (seed, options) =>
    simulate(seed, { ...options, sabotage }),
  );
});

test.runIf(process.env.WEIR_TEST_FULL).each(Object.keys(SAFEGUARDS))(
  'the checker finds the loss without the %s',
  async (without) => {
    const { faults } = SAFEGUARDS[without];
    await expectCaught({ setUp: 'cluster', activity: 'none', faults }, (await bundleSimulator({ without })).simulate);
  },
);
