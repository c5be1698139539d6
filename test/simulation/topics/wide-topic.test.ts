import { expect, test } from 'vitest';
import { onBench, recordsIn, user } from './harness.ts';

test(
  'a topic of 10,000 partitions is written, read from the bucket, expired and deleted',
  onBench(async (b) => {
    const partitions = Array.from({ length: 10_000 }, (_, partition) => partition);
    await b.create({ partitions: partitions.length, configs: { 'retention.ms': 600_000 } });
    const writes = partitions.map((partition) => ({ topic: 't', partition, batch: b.batch([String(partition)]) }));
    const written = await b.topics.produce(user, { writes, timeoutMs: 60_000, answerWhen: 'safe' });
    expect(written.filter((outcome) => outcome.baseOffset !== 0)).toEqual([]);

    await b.replace();
    const values = [];
    for (let unread = partitions; unread.length > 0;) {
      const outcomes = await b.fetch(unread.map((partition) => ({ partition })));
      unread = unread.filter(
        (partition, index) => !(values[partition] = recordsIn(outcomes[index].batches)[0]?.value.toString()),
      );
    }
    expect(values).toEqual(partitions.map(String));

    const [topic] = b.topics.list(user);
    await b.world.sleep(590_000);
    await b.world.until(async () => (await b.offset('earliest', { partition: 9999 })).offset === 1);
    expect(b.topics.sizes(user, topic).filter(({ sizeBytes }) => sizeBytes > 0)).toEqual([]);
    expect(await b.topics.delete(user, ['t'])).toEqual([topic]);
  }),
);
