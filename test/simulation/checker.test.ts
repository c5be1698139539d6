/** Tests of the simulator itself. */
import { expect, test } from 'vitest';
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

/** The first seed that fails with `symptom` under the sabotage must pass without it. */
async function expectCaught({ faults, sabotage }: SimulationOptions, symptom: RegExp): Promise<void> {
  for (let seed = 1; seed <= 40; seed++) {
    const failure = await simulate(seed, { setUp: 'lone', activity: 'none', faults, sabotage }).catch(
      (error: unknown) => error,
    );
    if (!(failure instanceof Error && failure.name === 'Violation' && symptom.test(failure.message))) continue;
    await simulate(seed, { setUp: 'lone', activity: 'none', faults });
    return;
  }
  expect.unreachable('the checker noticed nothing');
}

test('the checker finds the loss when the fsync is taken out', () => {
  const sabotage = ({ nodes: [{ machine }] }: Fleet) => void (machine.disk.fsync = 'lies');
  return expectCaught({ faults: ['power cut'], sabotage }, /acknowledged or read.* lost/);
});
