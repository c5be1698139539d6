/** franz-go, as a producer and a consumer group that run through whatever a test does. */
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { expect, onTestFinished } from 'vitest';
import { program } from './programs.ts';

/** How franz-go tells of a coordinator that stays dead through its retries. It then rejoins by itself. */
const COORDINATOR_DOWN = /^unable to join group session: .*(connection refused|connection reset|EOF)/;

/** Resolves once a record has been produced and consumed. */
export async function startWitness(brokers: string[], name: string, pauseMs: number) {
  const child = spawn(await program('go-clients'), ['witness', brokers.join(','), `${name},${pauseMs}`], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  expect((await lines.next()).value).toBe('consuming');
  return {
    /** Ends the clients. Rejects unless no call failed, and the group got exactly the records that were acknowledged. */
    async verify() {
      child.stdin.end();
      const { value } = await lines.next();
      expect(value, "the stock clients' report").toBeDefined();
      const { sent, acked, consumed, failedSends, failedPolls } = JSON.parse(value);
      const ackedSet = new Set(acked);
      expect({
        failedSends: [...new Set(failedSends)],
        failedPolls: [...new Set(failedPolls)].filter((message) => !COORDINATOR_DOWN.test(message)),
        acked: acked.length,
        neverConsumed: acked.filter((place) => !consumed[place]).slice(0, 10),
        neverAcknowledged: Object.keys(consumed)
          .filter((place) => !ackedSet.has(place))
          .slice(0, 10),
      }).toEqual({ failedSends: [], failedPolls: [], acked: sent, neverConsumed: [], neverAcknowledged: [] });
    },
  };
}
