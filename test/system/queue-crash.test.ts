/** Workers and brokers die by SIGKILL, the brokers with their disks, while jobs are published and worked on. */
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { clientOf, ensure, eventually, range, serverOf, startProgram } from '../support/client.ts';
import { describeCluster, startCluster } from '../support/cluster.ts';

const WORKER = fileURLToPath(new URL('../clients/node/worker.js', import.meta.url));
const ROUNDS = process.env.WEIR_TEST_FULL === '1' ? 8 : 1;

await describeCluster('a queue on three brokers', () => {
  test('finishes every job, and delivers none again after its ack was confirmed', async () => {
    const cluster = await startCluster({ etcdMembers: 1 });
    const servers = () => cluster.running.map(serverOf);
    const everyWorker = [];
    const startWorker = (index: number) => {
      const list = [...servers().slice(index), ...servers().slice(0, index)];
      return everyWorker[everyWorker.push(startProgram(process.execPath, [WORKER, list.join(), 'work'])) - 1];
    };
    const eventsOf = (kind: string, workers = everyWorker) =>
      workers
        .flatMap((worker) => worker.lines().map((line) => line.split(' ')))
        .flatMap(([event, number, attempt, id]) => (event === kind ? { number: +number, attempt: +attempt, id } : []));

    const weir = clientOf(servers());
    await ensure(() => weir.topics.create('jobs', { partitions: 6 }));
    await ensure(() => weir.queues.create('work', { topic: 'jobs', leaseMs: 2000, backoffMs: 10, maxAttempts: 0 }));
    let isPublishing = true;
    onTestFinished(() => void (isPublishing = false));
    async function* jobs() {
      for (let number = 0; isPublishing; number++) {
        yield { key: `${number}`, json: number };
        if (number % 20 === 0) await delay(25);
        // On a busy machine the backlog would outgrow the workers.
        while (isPublishing && number % 200 === 0 && number > eventsOf('finished').length + 500) await delay(100);
      }
    }
    const publishing = weir.producer('jobs').sendAll(jobs());
    const workers = range(3).map(startWorker);
    const allWork = async () => {
      const before = workers.map((worker) => eventsOf('confirmed', [worker]).length);
      for (const [index, worker] of workers.entries()) {
        await eventually(() => expect(eventsOf('confirmed', [worker]).length).toBeGreaterThan(before[index] + 50));
      }
    };
    const killWorker = async (index: number) => {
      await workers[index].signal('SIGKILL');
      workers[index] = startWorker(index);
    };

    for (const round of range(ROUNDS)) {
      await allWork();
      await killWorker(round % 3);
      await allWork();
      const { leaderNodeId } = (await weir.topics.describe('jobs')).partitions[round % 6];
      const victim = leaderNodeId ?? 1;
      await cluster.destroy(victim);
      await killWorker((round + 1) % 3);
      await allWork();
      if (round + 1 < ROUNDS) await cluster.brokers.get(victim).start();
      await cluster.whole();
    }
    await allWork();
    isPublishing = false;
    const published = await publishing;
    await eventually(async () =>
      expect(await weir.queues.stats('work')).toMatchObject({ ready: 0, inFlight: 0, delayed: 0 }),
    );
    for (const worker of workers) expect(await worker.signal('SIGTERM')).toMatchObject({ code: 0 });

    expect(await weir.queues.stats('work')).toMatchObject({ acked: published, deadLettered: 0, lost: 0 });
    expect(new Set(eventsOf('finished').map(({ number }) => number)).size).toBe(published);
    // Attempts rise with each delivery, so they order a job's history without a clock.
    const started = eventsOf('started');
    const confirmed = new Map(
      eventsOf('confirmed')
        .toSorted((a, b) => b.attempt - a.attempt)
        .map((e) => [e.number, e.attempt]),
    );
    expect(started.filter(({ number, attempt }) => attempt > (confirmed.get(number) ?? Infinity))).toEqual([]);
    expect(new Set(started.map(({ number, attempt }) => `${number} ${attempt}`)).size).toBe(started.length);
    // Each was stored once, and kept its id.
    expect(new Set(started.map(({ number, id }) => `${number} ${id}`)).size).toBe(published);
    expect(started.some(({ attempt }) => attempt > 1)).toBe(true);
    console.log(`${published} jobs, ${started.length - published} repeats, ${confirmed.size} confirmed acks`);
  });
});
