import { expect, onTestFinished, test } from 'vitest';
import {
  createTopic,
  fetchPartition,
  fetchValues,
  listOffset,
  produceValues,
  retry,
  untilServed,
} from '../support/kafka-requests.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { startMinio } from '../support/minio.ts';
import { describeWith } from '../support/programs-suite.ts';
import { newBucket, runningWeir } from '../support/system.ts';

/** Errors after which the Java client and librdkafka fetch the same offset again. */
const RETRIED = /^(KAFKA_STORAGE_ERROR|NOT_LEADER_OR_FOLLOWER|REPLICA_NOT_AVAILABLE|OFFSET_NOT_AVAILABLE)$/;

await describeWith(['minio'], 'a consumer of records that only the bucket holds', () => {
  test('is told to retry while the bucket is down, never that its offset is gone', async () => {
    const minio = await startMinio();
    onTestFinished(minio.close);
    const weir = await runningWeir(newBucket(minio).options());
    let wire = await connectKafka(weir.bootstrap);
    const topic = await createTopic(wire);
    await produceValues(wire, topic, ['a', 'b']);
    await weir.restart();
    wire = await connectKafka(weir.bootstrap);
    await untilServed(wire, topic);

    await minio.kill();
    const seeker = await connectKafka(weir.bootstrap);
    const [fetched, found] = await Promise.all([fetchPartition(wire, topic), listOffset(seeker, topic, 0)]);
    expect(fetched.records).toHaveLength(0);
    // An answer without records and without an error also makes a consumer ask again.
    if (fetched.error !== 'NONE') expect(fetched.error).toMatch(RETRIED);
    expect(found.error).toMatch(RETRIED);

    await minio.start();
    await retry(async () => expect(await fetchValues(wire, topic)).toEqual(['a', 'b']));
  });
});
