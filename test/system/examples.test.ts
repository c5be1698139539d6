/** The programs in examples/, run as their page says. */
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import {
  clientOf,
  collect,
  ensure,
  eventually,
  range,
  serverOf,
  startBalancer,
  startProgram,
} from '../support/client.ts';
import { describeCluster, startCluster } from '../support/cluster.ts';
import { EXAMPLES_DIR, program } from '../support/programs.ts';
import { describeWith } from '../support/programs-suite.ts';
import { runningWeir, scratchFolder } from '../support/system.ts';

test('invoices reach a ledger, analytics and a queue of emails', async () => {
  const example = startProgram(process.execPath, [join(EXAMPLES_DIR, 'invoices/main.js')]);
  expect(await example.exited).toMatchObject({ code: 0, stderr: '' });
  expect(example.lines()).toEqual(
    expect.arrayContaining([
      'ledger: 24 invoices, 3000 in all',
      'analytics: 24 invoices, 3000 in all',
      'analytics, rebuilt for the last six hours: 6 invoices, 1290 in all',
      'emails: 23 sent, 4 retries, 1 dead letter',
      'dead letter: invoice 13, after 3 attempts: bad address "customer-2 at example.com"',
      'redriven: 1',
      'emails: 24 sent',
      'the ledger saw no retry and no redrive: its lag is 0',
    ]),
  );
});

await describeWith(['grpcurl'], 'grpcurl', () => {
  test('works a queue by reflection', async () => {
    const env = { PATH: `${dirname(await program('grpcurl'))}:${process.env.PATH}` };
    const tour = startProgram(join(EXAMPLES_DIR, 'grpcurl/tour.sh'), [serverOf(await runningWeir())], { env });
    const { code, stdout, stderr } = await tour.exited;
    expect(code, stderr).toBe(0);
    for (const text of ['weir.v1.QueueService\n', '"SERVING"', '"attempt": 1', '"acked": "1"'])
      expect(stdout).toContain(text);
    expect(stdout.match(/"value": "aGVsbG8="/g)).toHaveLength(2);
  });
});

await describeCluster(
  'workers generated from the protos',
  () => {
    test('share a queue in Python and Go, and Go works on through the drain of its broker', async () => {
      const [python, stubs] = [await program('grpcio'), await scratchFolder()];
      const generating = startProgram(join(EXAMPLES_DIR, 'workers/python/generate.sh'), [stubs], {
        env: { PYTHON: python },
      });
      const cluster = await startCluster({ brokers: 2, etcdMembers: 1 });
      expect(await generating.exited).toMatchObject({ code: 0 });
      const [leaving, staying] = cluster.running;
      const weir = clientOf(serverOf(staying));
      await ensure(() => weir.topics.create('numbers', { partitions: 4 }));
      await ensure(() =>
        weir.queues.create('squares', { topic: 'numbers', maxAttempts: 3, backoffMs: 10, leaseMs: 5000 }),
      );
      await cluster.spread('numbers');

      const balancer = await startBalancer([leaving.ports.grpc, staying.ports.grpc]);
      const go = startProgram(await program('go-worker'), [balancer.address, 'squares']);
      const snake = startProgram(
        python,
        [join(EXAMPLES_DIR, 'workers/python/worker.py'), serverOf(staying), 'squares'],
        {
          env: { PYTHONPATH: stubs },
        },
      );
      const resultsOf = (worker) => worker.lines().flatMap((line) => /^acked \S+ (\d+)$/.exec(line)?.[1] ?? []);
      let published = 0;
      const publishUntil = (check) =>
        eventually(async () => {
          await weir
            .producer('numbers')
            .sendAll(range(10, published).map((number) => ({ key: `${number}`, json: { number } })));
          published += 10;
          check();
        });
      const bothWork = () => {
        const before = [go, snake].map((worker) => resultsOf(worker).length);
        return publishUntil(() =>
          [go, snake].forEach((worker, at) => expect(resultsOf(worker).length).toBeGreaterThan(before[at])),
        );
      };

      await weir.publish('numbers', { value: 'not JSON' });
      await bothWork();
      const drained = cluster.command('drain', '1').then(async (exit) => (await leaving.stop(), exit));
      await Promise.all([drained, publishUntil(() => expect(leaving.isRunning).toBe(false))]);
      expect(await drained).toMatchObject({ code: 0 });
      await bothWork();

      await eventually(async () =>
        expect(await weir.queues.stats('squares')).toMatchObject({ acked: published, deadLettered: 1 }),
      );
      await eventually(() => {
        const results = [go, snake].flatMap(resultsOf).map(Number);
        expect(results.sort((left, right) => left - right)).toEqual(range(published).map((number) => number ** 2));
      });
      expect((await collect(weir.queues.deadLetters('squares'))).map((letter) => letter.text())).toEqual(['not JSON']);
      for (const worker of [go, snake]) expect(await worker.signal('SIGTERM')).toMatchObject({ code: 0 });
      expect(go.output.stderr).toContain('trying again');
    });
  },
  ['grpcio', 'go-worker'],
);
