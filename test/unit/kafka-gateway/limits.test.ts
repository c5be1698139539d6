import { expect, test } from 'vitest';
import { KiB, MiB } from '#runtime/sizes';
import { fetch, heartbeat, produce, records, withGateway } from './rig.ts';

const admitAndWait = (call) => (call.context.admit(), call.promise);
const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const clients = (rig, count) => Promise.all(many(count, rig.connect));

async function answerAll(rig, until) {
  rig.behave = () => ({});
  for (const call of rig.calls) call.resolve({});
  await rig.world.until(until, { timeoutMs: 1000 });
}

test.each([
  ['count', { requestsPerConnection: 5 }],
  ['size', { requestBytesPerConnection: 100 * KiB }],
])('requests in flight on a connection are bounded by %s', (_name, limits) =>
  withGateway({ limits }, async (rig) => {
    rig.behave = admitAndWait;
    const client = await rig.connect();
    client.send(...many(50, (id) => produce(id, 20 * KiB)));
    await rig.settle();
    expect(rig.calls).toHaveLength(5);
    expect(rig.metric('request_bytes')).toBeLessThan(130 * KiB);
    await answerAll(rig, () => client.frames.length === 50);
  }),
);

test('while the broker holds writes back, memory is bounded, nobody is closed and small requests flow', () =>
  withGateway({ limits: { requestBytes: MiB } }, async (rig) => {
    rig.behave = admitAndWait;
    const producers = await clients(rig, 10);
    for (const producer of producers) producer.send(...many(4, (id) => produce(id, 300 * KiB)));
    await rig.world.sleep(60_000);
    expect(rig.metric('request_bytes')).toBeLessThan(MiB + 300 * KiB + 10 * 20 * KiB);

    rig.behave = () => ({});
    const other = await rig.connect();
    other.send(heartbeat(1));
    await rig.settle();
    expect([other.answered, rig.logs()]).toEqual([[1], []]);
    await answerAll(rig, () => producers.every((producer) => producer.frames.length === 4));
  }));

test('frames that are each larger than the budget all get through', () =>
  withGateway({ limits: { requestBytes: 100 * KiB } }, async (rig) => {
    const producers = await clients(rig, 6);
    for (const producer of producers) producer.send(produce(1, 400 * KiB), produce(2, 400 * KiB));
    await answerAll(rig, () => producers.every((producer) => producer.frames.length === 2));
    expect([rig.metric('request_bytes'), rig.logs()]).toEqual([0, []]);
  }));

test('a size that is only claimed takes no memory', () =>
  withGateway({}, async (rig) => {
    for (const client of await clients(rig, 10)) client.send(Buffer.from('0640000000', 'hex'));
    await rig.settle();
    expect(rig.metric('request_bytes')).toBe(10);
  }));

test('a stalled frame is left alone until others need its memory', () =>
  withGateway({ limits: { requestBytes: MiB } }, async (rig) => {
    rig.behave = () => ({});
    const [first, second, honest] = await clients(rig, 3);
    const unfinished = produce(1, 900 * KiB).subarray(0, -1);
    first.send(unfinished);
    await rig.world.sleep(60_000);
    expect(first.isClosed).toBe(false);

    second.send(unfinished);
    await rig.settle();
    honest.send(produce(2, 500 * KiB));
    await rig.world.until(() => honest.frames.length === 1, { timeoutMs: 5000 });
    expect(rig.logs()[0]).toMatch(/stalled with \d+ bytes/);
  }));

test('an ordinary request does not queue behind every stalled frame', () =>
  withGateway({ limits: { requestBytes: 200 * KiB } }, async (rig) => {
    rig.behave = () => ({});
    const [honest, ...stallers] = await clients(rig, 21);
    for (const staller of stallers) staller.send(produce(1, 500 * KiB).subarray(0, -1));
    await rig.settle();
    honest.send(produce(2, 100 * KiB));
    await rig.world.until(() => honest.frames.length === 1, { timeoutMs: 5000 });
    expect(honest.answered).toEqual([2]);
  }));

test('a client that does not read gets no more answers made for it', () =>
  withGateway({}, async (rig) => {
    rig.behave = () => records(600 * KiB);
    const client = await rig.connect();
    client.socket.pause();
    client.send(...many(20, fetch));
    await rig.world.sleep(60_000);
    expect(rig.calls).toHaveLength(2);
    client.socket.resume();
    await rig.world.until(() => client.frames.length === 20);
  }));

test('clients that do not read are closed when others need their memory', () =>
  withGateway({ limits: { answerBytes: MiB } }, async (rig) => {
    rig.behave = () => records(2 * MiB);
    const [deaf, honest] = await clients(rig, 2);
    deaf.socket.pause();
    deaf.send(fetch(1));
    await rig.settle();
    honest.send(fetch(2));
    await rig.settle();
    expect(rig.started()).toEqual([1]);
    await rig.world.until(() => honest.frames.length === 1, { timeoutMs: 12_000 });
    expect(rig.logs()).toEqual([expect.stringMatching(/answers unread/)]);
  }));

test('long polls that all end at once cannot pass the ceiling', () =>
  withGateway({ limits: { answerBytesCeiling: 5 * MiB } }, async (rig) => {
    for (const client of await clients(rig, 6)) {
      client.socket.pause();
      client.send(fetch(1));
    }
    await rig.settle();
    for (const call of rig.calls) call.resolve(records(2 * MiB));
    await rig.settle();
    expect(rig.metric('unsent_bytes')).toBeLessThan(5 * MiB);
    expect(rig.metric('connections')).toBe(2);
  }));

test('an idle connection is closed, and one that waits for an answer is not', () =>
  withGateway({}, async (rig) => {
    const [idle, waiting] = await clients(rig, 2);
    waiting.send(fetch(1));
    await rig.world.sleep(590_000);
    expect(idle.isClosed).toBe(false);
    await rig.world.sleep(20_000);
    expect([idle.isClosed, waiting.isClosed]).toEqual([true, false]);
  }));

test('connections past the limit are closed, and a flood of them does not flood the log', () =>
  withGateway({ limits: { connections: 3 } }, async (rig) => {
    const all = await clients(rig, 100);
    await rig.settle();
    expect(all.filter((client) => !client.isClosed)).toHaveLength(3);
    expect([rig.logs().length, rig.metric('forced_closes_total')]).toEqual([20, 97]);
  }));
