/** The TypeScript client's worker, on a real broker. */
import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { RejectJob, RetryJob } from '#client/index';
import { deferred } from '#runtime/waiting';
import { clientOf, collect, eventually, newName, range, serverOf, startBalancer } from '../support/client.ts';
import { startWeir, type Weir } from '../support/weir.ts';

let broker: Weir;
beforeAll(async () => void (broker = await startWeir()));
afterAll(() => broker?.dispose());

const quiet = { onError: () => undefined };

/** A topic of one partition and a subscription, both called `name`, with jobs that hold their numbers. */
async function queueOf(count: number, settings = {}) {
  const [weir, name] = [clientOf(serverOf(broker)), newName()];
  await weir.topics.create(name);
  await weir.queues.create(name, { topic: name, ...settings });
  const publish = (more: number) => weir.producer(name).sendAll(range(more).map((json) => ({ json })));
  await publish(count);
  const reaches = (counts) => eventually(async () => expect(await weir.queues.stats(name)).toMatchObject(counts));
  return { weir, name, publish, reaches };
}

test('a return acks, a throw nacks, and RejectJob and RetryJob say how', async () => {
  const { weir, name, reaches } = await queueOf(5, { maxAttempts: 2, backoffMs: 1 });
  const failures = [undefined, new Error('always'), new RejectJob('never'), new RetryJob('later', { delayMs: 3e6 })];
  const [acked, reported] = [[], []];
  const handler = (job) => {
    if (failures[job.json()]) throw failures[job.json()];
    return job.json() === 4 && job.attempt === 1 ? Promise.reject('once') : undefined;
  };
  const worker = weir.worker(name, handler, {
    onAcked: (job) => acked.push([job.json(), job.attempt]),
    onError: (error) => reported.push(error['message'] ?? error),
  });
  await reaches({ acked: 2, deadLettered: 2, delayed: 1, inFlight: 0 });
  await worker.close();
  expect(acked).toEqual([
    [0, 1],
    [4, 2],
  ]);
  expect(reported.sort()).toEqual(['always', 'always', 'later', 'never', 'once']);
  const letters = await collect(weir.queues.deadLetters(name));
  expect(letters.toSorted((left, right) => left.offset - right.offset)).toMatchObject([
    { topic: name, offset: 1, attempts: 2, reason: 'max-attempts', lastError: 'always' },
    { topic: name, offset: 2, attempts: 1, reason: 'rejected', lastError: 'never' },
  ]);
  expect(await weir.queues.redrive(name, { ids: [] })).toBe(0);
  expect(await weir.queues.redrive(name, { ids: [letters[0].id] })).toBe(1);
});

test('it runs just as many jobs at once as it is told to, and each once', async () => {
  const { weir, name, reaches } = await queueOf(3000);
  let [running, most] = [0, 0];
  const handler = async () => {
    most = Math.max(most, ++running);
    await delay(1);
    running--;
  };
  weir.worker(name, handler, { concurrency: 20 });
  await reaches({ acked: 3000, retried: 0 });
  expect(most).toBe(20);
});

test('a job that outlasts its lease keeps it', async () => {
  const { weir, name, reaches } = await queueOf(1, { leaseMs: 2000 });
  weir.worker(name, () => delay(3000), { concurrency: 2 });
  await reaches({ acked: 1, delivered: 1 });
});

test("a lost lease aborts the job's signal", async () => {
  const { weir, name, reaches } = await queueOf(1, { leaseMs: 2000 });
  const reason = deferred();
  weir.worker(name, (job) => once(job.signal, 'abort').then(() => reason.resolve(job.signal.reason)), quiet);
  await reaches({ inFlight: 1 });
  expect(await weir.queues.purge(name)).toBe(1);
  expect(await reason.promise).toMatchObject({ code: 'LEASE_LOST' });
});

/** A worker that races through jobs until it has leased ahead, and then hangs on one. */
async function hoardingWorker() {
  const queue = await queueOf(20_000);
  const [gate, stuck] = [deferred(), deferred<number>()];
  let started = 0;
  const handler = () => (++started === 3000 ? (stuck.resolve(started), gate.promise) : undefined);
  const worker = queue.weir.worker(queue.name, handler);
  await stuck.promise;
  return { ...queue, worker, gate };
}

test('closing waits for the running job, and gives back the others without counting an attempt', async () => {
  const { weir, name, worker, gate, reaches } = await hoardingWorker();
  const closed = worker.close({ timeoutMs: 120_000 });
  await reaches({ inFlight: 1 });
  gate.resolve();
  await closed;
  expect(await weir.queues.stats(name)).toMatchObject({ acked: 3000, inFlight: 0, ready: 17_000, retried: 0 });
  const attempts = new Set();
  weir.worker(name, (job) => attempts.add(job.attempt));
  await reaches({ acked: 20_000 });
  expect([...attempts]).toEqual([1]);
});

test('jobs leased ahead do not wait behind a slow one', async () => {
  const { weir, name, gate, reaches } = await hoardingWorker();
  weir.worker(name, () => undefined);
  await reaches({ acked: 19_999, retried: 0 });
  gate.resolve();
});

test('a job still running when closing runs out of time is aborted and nacked', async () => {
  const { weir, name } = await queueOf(1, { backoffMs: 600_000 });
  const running = deferred<AbortSignal>();
  const worker = weir.worker(name, (job) => new Promise(() => running.resolve(job.signal)), quiet);
  const signal = await running.promise;
  await worker.close({ timeoutMs: 10 });
  expect(signal.aborted).toBe(true);
  expect(await weir.queues.stats(name)).toMatchObject({ inFlight: 0, delayed: 1 });
});

test('it reconnects, and repeats an ack whose answer was lost', async () => {
  const { name, publish, reaches } = await queueOf(1);
  const balancer = await startBalancer([broker.ports.grpc]);
  const acked = [];
  const handler = (job) => job.offset === 0 && balancer.dropAnswers();
  clientOf(balancer.address).worker(name, handler, { ...quiet, onAcked: (job) => acked.push(job.offset) });
  await reaches({ acked: 1 });
  expect(acked).toEqual([]);
  balancer.cut();
  await publish(1);
  await eventually(() => expect(acked.toSorted()).toEqual([0, 1]));
});

test('a stand-by takes over only once the closing worker has ended its job', async () => {
  const { weir, name, reaches } = await queueOf(3, { mode: 'failover' });
  const [gate, order] = [deferred(), []];
  const first = weir.worker(name, (job) => gate.promise.then(() => order.push(`first ${job.json()}`)));
  await reaches({ inFlight: 1 });
  weir.worker(name, (job) => order.push(`second ${job.json()}`));
  const closed = first.close({ timeoutMs: 120_000 });
  await reaches({ workers: 2 });
  gate.resolve();
  await closed;
  await reaches({ acked: 3 });
  expect(order).toEqual(['first 0', 'second 1', 'second 2']);
});

test('a worker that cannot go on says why', async () => {
  const { weir, name, reaches } = await queueOf(0, { mode: 'exclusive' });
  const failureOf = (subscription) => weir.worker(subscription, () => undefined).done.catch((error) => error.code);
  expect(await failureOf('missing')).toBe('SUBSCRIPTION_NOT_FOUND');
  const first = failureOf(name);
  await reaches({ workers: 1 });
  expect(await failureOf(name)).toBe('SUBSCRIPTION_IN_USE');
  await weir.queues.delete(name);
  expect(await first).toBe('SUBSCRIPTION_NOT_FOUND');
});

test('50 workers on one partition all get work', async () => {
  const { name, publish, reaches } = await queueOf(0);
  const counts = range(50).map(() => 0);
  for (const index of range(50)) clientOf(serverOf(broker)).worker(name, () => delay(20).then(() => counts[index]++));
  await reaches({ workers: 50 });
  await publish(2000);
  await reaches({ acked: 2000, retried: 0 });
  expect(counts.reduce((sum, count) => sum + count)).toBe(2000);
  expect(Math.min(...counts)).toBeGreaterThan(0);
});
