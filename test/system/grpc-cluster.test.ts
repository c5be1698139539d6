import { expect, onTestFinished, test } from 'vitest';
import { SettleAction } from '#proto/generated/weir/v1/queue_pb';
import { describeCluster, startCluster, waitFor } from '../support/cluster.ts';
import {
  EARLIEST,
  bytes,
  grpcApi,
  newTopic,
  range,
  readAll,
  startMember,
  stepping,
  valuesOf,
} from '../support/grpc.ts';

const PARTITIONS = 6;
const KEYS = 12;

await describeCluster('gRPC in a cluster', () => {
  test('streams to one broker lose, double and reorder nothing through a move, a drain and a takeover', async () => {
    const cluster = await startCluster({ etcdMembers: 1 });
    const [api, other, doomed] = [1, 2, 3].map((nodeId) => grpcApi(cluster.brokers.get(nodeId).ports.grpc));
    onTestFinished(() => [api, other, doomed].forEach((each) => each.close()));
    const topic = await newTopic(doomed, { partitionCount: PARTITIONS });
    await other.createSubscription({
      name: topic,
      topic,
      from: EARLIEST,
      settings: { leaseMs: 2000, maxAttempts: 0, backoffMs: 1 },
    });
    const { producer } = await doomed.createProducer({ topic });
    const leaders = async () => (await api.describeTopic({ name: topic })).partitions.map((each) => each.leaderNodeId);
    expect(new Set(await leaders())).toEqual(new Set([1, 2, 3]));

    // Request n has one record for each key, with the value "key:n". Five are under way at a time.
    const publishing = stepping(api.publishStream());
    const counts = { sent: 0, answered: 0 };
    let isPublishing = true;
    const requestOf = (sequence) => {
      const records = range(KEYS).map((key) => ({ key: bytes(`${key}`), value: bytes(`${key}:${sequence}`) }));
      return { topic, producer, sequence, records };
    };
    let lastAnswer;
    const published = (async () => {
      while (isPublishing || counts.answered < counts.sent) {
        while (isPublishing && counts.sent - counts.answered < 5) publishing.send({ batch: requestOf(counts.sent++) });
        lastAnswer = (await publishing.next()).batch;
        counts.answered++;
      }
    })();

    const followed = [];
    const following = api.read({ topic, follow: true });
    const worked = new Set();
    const receiving = api.receiveStream();
    receiving.send({ start: { subscription: topic }, credit: 1000 });
    const member = startMember(api, { group: topic, topics: [topic] });
    const failure = Promise.race([
      member.ended,
      published.then(() => new Promise(() => {})),
      (async () => {
        for await (const { batch } of following) followed.push(...valuesOf(batch.records));
      })(),
      (async () => {
        for await (const { deliveries } of receiving) {
          for (const value of valuesOf(deliveries)) worked.add(value);
          await other.settle({
            subscription: topic,
            settlements: deliveries.map(({ lease }) => ({ lease, action: SettleAction.ACK })),
          });
          receiving.send({ credit: deliveries.length });
        }
      })(),
    ]).then(() => Promise.reject(new Error('a stream has ended')));
    const until = (look) => Promise.race([waitFor(look), failure]);
    const progress = () => {
      const goal = counts.sent + 10;
      return until(() => expect(Math.min(counts.answered, followed.length / KEYS)).toBeGreaterThan(goal));
    };

    await progress();
    const toNodeId = (await leaders())[0] === 3 ? 2 : 3;
    await other.movePartition({ topic, partition: 0, toNodeId });
    await until(async () => expect((await leaders())[0]).toBe(toNodeId));
    await progress();
    await other.drainBroker({ nodeId: 1 });
    await until(async () => expect(new Set(await leaders())).toEqual(new Set([2, 3])));
    await progress();
    await cluster.destroy(3);
    await progress();
    isPublishing = false;
    await published;

    const byKey = (values) => range(KEYS).map((key) => values.filter((value) => value.startsWith(`${key}:`)));
    const expected = range(KEYS).map((key) => range(counts.sent).map((sequence) => `${key}:${sequence}`));
    expect(await other.publish(requestOf(counts.sent - 1))).toEqual(lastAnswer);
    expect(byKey(valuesOf(await readAll(other, topic)))).toEqual(expected);
    await until(() => expect(byKey(followed)).toEqual(expected));
    await until(() => expect(byKey([...new Set(valuesOf(member.records))])).toEqual(expected));
    await until(() => expect(worked.size).toBe(KEYS * counts.sent));
    expect((await api.listGroups()).groups).toMatchObject([{ group: topic }]);
    for (const weir of cluster.running) expect(weir.output()).not.toMatch(/^weir: |"level":(50|"error")/m);
  });
});
