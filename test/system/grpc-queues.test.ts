import { afterAll, beforeAll, expect, test } from 'vitest';
import { SettleAction } from '#proto/generated/weir/v1/queue_pb';
import {
  DeadLetterReason,
  ExpiryPolicy,
  FilterTest,
  PriorityPolicy,
  SubscriptionMode,
} from '#proto/generated/weir/v1/subscription_pb';
import {
  EARLIEST,
  all,
  atOffsets,
  bytes,
  failureOf,
  grpcApi,
  newTopic,
  range,
  recordsOf,
  stepping,
  valuesOf,
} from '../support/grpc.ts';
import { eventually } from '../support/kafka-requests.ts';
import { startWeir } from '../support/weir.ts';

const { ACK, NACK, REJECT, RELEASE, RENEW } = SettleAction;

let weir, api;
beforeAll(async () => {
  weir = await startWeir();
  api = grpcApi(weir.ports.grpc);
});
afterAll(async () => {
  api?.close();
  await weir?.dispose();
});

/** A subscription that has its topic's name. */
async function newQueue(records, { settings = {}, configs = {} } = {}) {
  const name = await newTopic(api, { configs });
  await api.createSubscription({ name, topic: name, from: EARLIEST, settings });
  if (records.length > 0) await api.publish({ topic: name, records });
  return {
    name,
    receive: async (fields = {}, options?) =>
      (await api.receive({ subscription: name, waitMs: 60_000, ...fields }, options)).deliveries,
    settle: async (deliveries, action, fields = {}) => {
      const settlements = deliveries.map(({ lease }) => ({ lease, action, ...fields }));
      return (await api.settle({ subscription: name, settlements })).failed;
    },
    stats: () => api.getSubscriptionStats({ name }),
    open(credit: number) {
      const call = stepping(api.receiveStream());
      call.send({ start: { subscription: name }, credit });
      return call;
    },
  };
}

test('every setting is kept, and an update changes only what it names', async () => {
  const settings = {
    ...{ mode: SubscriptionMode.KEY_SHARED, priorities: PriorityPolicy.STRICT, onExpiry: ExpiryPolicy.DEAD_LETTER },
    ...{ leaseMs: 1234, maxAttempts: 0, backoffMs: 5n, backoffMultiplier: 1.5, maxBackoffMs: 99n, backoffJitter: 0 },
    ...{ deadLetterTopic: 'graveyard', ttlMs: 7000n, dedupWindowMs: 0n, maxPerSecond: 2.5, maxInFlight: 3 },
    filters: { all: [{ header: 'kind', test: FilterTest.PREFIX, values: ['a', 'b'] }] },
  };
  const { name } = await newQueue([], { settings });
  expect((await api.getSubscription({ name })).subscription).toMatchObject({
    topic: name,
    partitionCount: 1,
    settings,
  });
  const change = { maxInFlight: 0, filters: { all: [] } };
  await api.updateSubscription({ name, settings: change });
  expect((await api.listSubscriptions({ topic: name })).subscriptions).toMatchObject([
    { settings: { ...settings, ...change } },
  ]);
  expect(await failureOf(api.createSubscription({ name, topic: name }))).toMatchObject({ status: 'ALREADY_EXISTS' });
  expect(await failureOf(api.updateSubscription({ name, settings: { mode: 77 } }))).toMatchObject({
    status: 'INVALID_ARGUMENT',
  });
  await api.deleteSubscription({ name });
  expect(await failureOf(api.getSubscription({ name }))).toMatchObject({ status: 'NOT_FOUND' });
});

test('a job is released, retried, rejected, redriven and acked', async () => {
  const record = { key: bytes('k'), value: bytes('v'), headers: [{ key: 'h', value: bytes('1') }] };
  const queue = await newQueue([{ ...record, timestampMs: Date.now() }]);
  const next = async (attempt: number) => {
    const deliveries = await queue.receive();
    expect(deliveries).toMatchObject([{ ...record, id: '0-0', attempt }]);
    return deliveries;
  };
  const stale = await next(1);
  expect(await queue.settle(stale, RELEASE)).toEqual([]);
  const first = await next(1);
  expect(await queue.settle([...first, ...stale], RENEW)).toMatchObject([
    { index: 1, failure: { name: 'LEASE_LOST', retriable: false } },
  ]);
  await queue.settle(first, NACK, { delayMs: 0 });
  await queue.settle(await next(2), REJECT, { error: 'no such user' });
  await eventually(async () => (await api.listDeadLetters({ name: queue.name })).deadLetters).toMatchObject([
    { ...record, attempts: 2, reason: DeadLetterReason.REJECTED, lastError: 'no such user', origin: { offset: 0n } },
  ]);
  expect((await all(api.redrive({ name: queue.name }))).at(-1).redriven).toBe(1n);
  expect(await queue.settle(await next(1), ACK)).toEqual([]);
  expect((await queue.stats()).counts).toMatchObject({ ready: 0n, inFlight: 0n, acked: 1n, deadLettered: 1n });
});

test('a stream sends what its credit allows, and ends when its requests do', async () => {
  const queue = await newQueue(recordsOf(range(10)));
  const call = queue.open(3);
  expect((await call.next()).subscription.settings.leaseMs).toBe(30_000);
  expect(valuesOf((await call.next()).deliveries)).toEqual(['0', '1', '2']);
  call.send({ credit: 1 });
  expect(valuesOf((await call.next()).deliveries)).toEqual(['3']);
  await eventually(queue.stats).toMatchObject({ workers: 1, counts: { inFlight: 4n, ready: 6n } });
  call.end();
  expect(await call.next()).toBeUndefined();
  await eventually(queue.stats).toMatchObject({ workers: 0, counts: { inFlight: 4n } });
});

test('an exclusive subscription is free again once its stream is cancelled', async () => {
  const queue = await newQueue([], { settings: { mode: SubscriptionMode.EXCLUSIVE } });
  const first = queue.open(1);
  await first.next();
  expect(await failureOf(queue.open(1).next())).toMatchObject({
    status: 'FAILED_PRECONDITION',
    code: 'SUBSCRIPTION_IN_USE',
  });
  first.cancel();
  await eventually(queue.stats).toMatchObject({ workers: 0 });
  const second = queue.open(1);
  await second.next();
  await api.deleteSubscription({ name: queue.name });
  expect(await failureOf(second.next())).toMatchObject({ status: 'NOT_FOUND' });
});

test('a long poll wakes for a new job, and follows pause, seek and purge', async () => {
  const queue = await newQueue([]);
  const { name } = queue;
  const waiting = queue.receive();
  await api.publish({ topic: name, records: recordsOf(['a', 'b', 'c']) });
  expect(valuesOf(await waiting)).toEqual(['a']);
  expect((await api.pauseSubscription({ name })).subscription.paused).toBe(true);
  expect(await queue.receive({ waitMs: 50 })).toEqual([]);
  await api.seekSubscription({ name, to: atOffsets({ 0: 2 }) });
  await api.resumeSubscription({ name });
  expect(valuesOf(await queue.receive({ maxRecords: 9 }))).toEqual(['c']);
  expect(await api.purgeSubscription({ name })).toMatchObject({ purged: 1n });
});

test('replies fit 4 MiB: of large jobs, and of a great many failed settlements', async () => {
  const queue = await newQueue(range(8).map(() => ({ value: Buffer.alloc(900_000) })));
  for (let count = 0; count < 8;) count += (await queue.receive({ maxRecords: 100 })).length;
  const failed = await queue.settle(
    range(60_000).map(() => ({ lease: 'not a lease' })),
    ACK,
  );
  expect(failed).toHaveLength(60_000);
  expect(failed[0].failure.message).toMatch(/lease/);
});

test('a full backlog refuses publishers', async () => {
  const { name } = await newQueue(recordsOf(range(3)), { configs: { 'weir.max.backlog': 3 } });
  const failure = await failureOf(api.publish({ topic: name, records: recordsOf(['more']) }));
  expect(failure).toMatchObject({ status: 'RESOURCE_EXHAUSTED', message: expect.stringContaining('weir.max.backlog') });
});
