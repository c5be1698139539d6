/** Start, move, takeover and join with a long index. The history is written straight into the bucket, which saves minutes. */
import { randomBytes } from 'node:crypto';
import { FORMATS } from '#broker/formats';
import { journalStreamId, logStreamId } from '#broker/streams/stream-ids';
import { SECTIONS } from '#broker/streams/types';
import { segmentKey } from '#broker/streams/uploads';
import { takeSnapshot } from '#broker/topics/producer-checkpoint';
import { ProducerState } from '#broker/topics/producer-state';
import { connect } from '#client/index';
import { BucketLog } from '#metadata/log/bucket-log';
import { cursorAfter, EntryWriter, LOG_START } from '#metadata/log/entry';
import { packRanges } from '#objectstore/packed-ranges';
import { openS3Store } from '#objectstore/s3-store';
import { sealSegment } from '#objectstore/segment';
import type { ObjectStore } from '#objectstore/store';
import { buildBatch } from '#protocol/records';
import { nodeLogger } from '#runtime/node/log';
import { nodeRandom } from '#runtime/node/random';
import { MiB } from '#runtime/sizes';
import { layoutFrom, reassign } from '../test/support/kafka-layout.ts';
import { connectKafka } from '../test/support/kafka-wire.ts';
import type { Weir } from '../test/support/weir.ts';
import { plannedMove, until, untilMirrored } from './cluster-times.ts';
import type { Job } from './load.ts';
import { createTopic, MB } from './measure.ts';
import { CLUSTER_SIZE, targetOf } from './rig.ts';
import { atBothSizes, secondsOf } from './size.ts';
import { watchUsage } from './usage.ts';

const RANGES_OF_PARTITION = 100;
const VALUE = randomBytes(100);
/** So small that the history's segments count as large ones, which are not merged while they are fresh. */
const TUNING = { segmentBytes: MiB };

/** Appends an entry for each list of segment rows to a stopped lone broker's log, and closes the store. */
export async function indexSegments(store: ObjectStore, lists: Iterable<object[]> | AsyncIterable<object[]>) {
  const log = new BucketLog(store, nodeLogger('error'));
  const { signal } = new AbortController();
  const writer = new EntryWriter(nodeRandom);
  let after = (await log.load(LOG_START, signal)).state.cursor;
  for await (const rows of lists) {
    const effects = [{ op: 'put', table: 'segments', rows }];
    const entry = writer.write({ after, purpose: { kind: 'change' }, effects });
    await log.append(entry, signal);
    after = cursorAfter(entry);
  }
  await store.close();
}

/** Segments that each hold a record of every partition of the first topic, and then one with their checkpoints. */
async function* history(store: ObjectStore, partitions: number) {
  let sequence = 0;
  const upload = async (streamIdOf: (shardId: number) => number, baseOffset: number, record) => {
    const batch = buildBatch({ baseOffset, leaderEpoch: 0, records: [{ timestamp: Date.now(), ...record }] });
    const runs = Array.from({ length: partitions }, (_, at) => {
      return { streamId: streamIdOf(1 + at), startOffset: baseOffset, sizeBytes: batch.length };
    });
    const data = Buffer.alloc(partitions * batch.length, batch);
    const { trailer, ranges } = sealSegment(data, runs);
    const id = segmentKey(0, sequence++);
    await store.put(id, [data, trailer]);
    const streamIds = { firstStreamId: runs[0].streamId, lastStreamId: runs.at(-1).streamId };
    const sizeBytes = data.length + trailer.length;
    return [{ id, sizeBytes, level: 0, createdAtMs: Date.now(), ...streamIds, ranges: packRanges(ranges) }];
  };
  for (let offset = 0; offset < RANGES_OF_PARTITION; offset++) yield upload(logStreamId, offset, { value: VALUE });
  const [value] = takeSnapshot(new ProducerState(), RANGES_OF_PARTITION).entries;
  yield upload(journalStreamId, 0, { key: Buffer.from([FORMATS.journal, SECTIONS.producers, 0]), value });
}

async function spread(weir: Weir, { topic, partitions }): Promise<void> {
  const wanted = Array.from({ length: partitions }, (_, at) => 1 + (at % CLUSTER_SIZE));
  const wire = await connectKafka(weir.bootstrap);
  const replicas = wanted.map((nodeId) => [nodeId]);
  await reassign(wire, topic, replicas).finally(() => wire.close());
  await until('the spreading', async () => `${(await layoutFrom(weir)).leaders[topic]}` === `${wanted}`);
}

async function checkLastPartition(weir: Weir, { topic, partitions }, written: number): Promise<void> {
  const client = connect(`127.0.0.1:${weir.ports.grpc}`);
  let read = 0;
  try {
    for await (const { offset } of client.read(topic, { partitions: [partitions - 1] }))
      read += Number(offset === read);
  } finally {
    await client.close();
  }
  if (read !== written) throw new Error(`wrote ${written} records to the last partition, but read back ${read}`);
}

/** A start and a takeover last until every partition has acknowledged a write. */
export const ranges = atBothSizes('ranges', 100_000, async (rig, count) => {
  const { endpoint, env, region, credentials } = await rig.minio();
  const options = { args: ['--bucket', 's3://ranges', '--s3-endpoint', endpoint], env, tuning: TUNING };
  const lone = await rig.newWeir(options);
  await lone.start();
  const topic = await createTopic(rig, targetOf([lone]), Math.ceil(count / RANGES_OF_PARTITION));
  await lone.stop();
  const store = await openS3Store({ url: 's3://ranges', endpoint, region, credentials });
  await indexSegments(store, history(store, topic.partitions));
  const sweep: Job = { kind: 'sweep', recordBytes: VALUE.length, ...topic };

  const startSeconds = await secondsOf(() => lone.start().then(() => rig.load(sweep)));
  const peakMegabytes = watchUsage([lone.pid]).stop().residentBytes / MB;
  await rig.dismiss(lone);

  const { weirs, newBroker } = await rig.newCluster(options);
  const spreadSeconds = await secondsOf(() => spread(weirs[0], topic));
  const { seconds: moveSeconds } = await plannedMove(rig, weirs, { ...topic, brokers: [weirs[0].bootstrap] });

  await untilMirrored(weirs);
  const brokers = [weirs[0].bootstrap];
  await rig.load({ ...sweep, brokers });
  const takeoverSeconds = await secondsOf(() => weirs[1].kill().then(() => rig.load({ ...sweep, brokers })));

  const empty = await newBroker(CLUSTER_SIZE + 1);
  const joinSeconds = await secondsOf(() => empty.start().then(() => layoutFrom(empty)));
  await checkLastPartition(empty, topic, RANGES_OF_PARTITION + 3);
  // Draining one after another would only take time.
  if (!rig.isProfiling)
    await Promise.all([...weirs, empty].filter((weir) => weir.isRunning).map((weir) => weir.kill()));
  return { startSeconds, peakMegabytes, spreadSeconds, moveSeconds, takeoverSeconds, joinSeconds };
});
