/** What the metadata costs: the figures behind "Where one cluster ends" in docs/limits.md. */
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { DEFAULT_TUNING } from '#broker/settings';
import { segmentKey } from '#broker/streams/uploads';
import { connectEtcd } from '#metadata/etcd/client';
import { decodeEntry, EntryWriter, LOG_START } from '#metadata/log/entry';
import { openMetadata } from '#metadata/open-metadata';
import { Replica } from '#metadata/replica/replica';
import { openFolderStore } from '#objectstore/folder-store';
import { packRanges } from '#objectstore/packed-ranges';
import { nodeClock } from '#runtime/node/clock';
import { nodeLogger } from '#runtime/node/log';
import { NodeMetrics } from '#runtime/node/metrics';
import { nodeRandom } from '#runtime/node/random';
import { KiB, MiB } from '#runtime/sizes';
import { startEtcd } from '../test/support/etcd.ts';
import { PROBE_RATE, until } from './cluster-times.ts';
import { createTopic, MB, type Sample, type Scenario } from './measure.ts';
import { indexSegments } from './ranges.ts';
import { CLUSTER_SIZE, type Rig, targetOf } from './rig.ts';
import { atBothSizes, secondsOf } from './size.ts';
import { watchUsage } from './usage.ts';

const PARTITIONS = 1000;
const SEGMENTS_IN_ENTRY = 10_000;
const APPLIED_ENTRIES = 2000;
const APPEND_SECONDS = 3;

/** A full segment with one range of each of `streams` partitions. Those of one stream go round the first topic's partitions. */
function segmentRow(sequence: number, streams: number) {
  const sizeBytes = Math.floor((16 * MiB) / streams);
  const records = Math.ceil(sizeBytes / 1000);
  const firstStreamId = 2 * (1 + (sequence % PARTITIONS));
  const ranges = Array.from({ length: streams }, (_, at) => {
    const startOffset = Math.floor(sequence / PARTITIONS) * records;
    const place = { streamId: firstStreamId + 2 * at, position: at * sizeBytes, sizeBytes };
    return { ...place, startOffset, endOffset: startOffset + records, maxTimestamp: Date.now() - (at % 200) };
  });
  const streamIds = { firstStreamId, lastStreamId: ranges.at(-1).streamId };
  const id = segmentKey(0, sequence);
  return { id, sizeBytes: 16 * MiB, level: 0, createdAtMs: Date.now(), ...streamIds, ranges: packRanges(ranges) };
}

/** In this process, on a folder bucket. */
async function openReplica(rig: Rig, urls: string[]) {
  const fatal = (error: unknown) => {
    throw error;
  };
  const runtime = { clock: nodeClock, random: nodeRandom, log: nodeLogger('error'), metrics: new NodeMetrics(), fatal };
  const store = await openFolderStore(await rig.once('bucket', () => rig.newFolder('bucket')));
  const etcd = await connectEtcd({ urls });
  const { snapshotEveryEntries } = DEFAULT_TUNING;
  const replicaPath = join(await rig.newFolder('replica'), 'replica.sqlite');
  const metadata = await openMetadata({ runtime, store, etcd, replicaPath, snapshotEveryEntries });
  const close = () => metadata.close().then(() => Promise.all([etcd.close(), store.close()]));
  return { metadata, close };
}

/** The size of a flush's entry, and the time that a replica takes to decode and apply it. */
async function entryCost(rig: Rig, streams: number): Promise<Sample> {
  const writer = new EntryWriter(nodeRandom);
  const entries = Array.from({ length: APPLIED_ENTRIES }, (_, at) => {
    const effects = [{ op: 'put', table: 'segments', rows: [segmentRow(at, streams)] }];
    return writer.write({ after: LOG_START, purpose: { kind: 'change' }, effects }).bytes;
  });
  const replica = new Replica(join(await rig.newFolder('replica'), 'replica.sqlite'));
  const seconds = await secondsOf(async () => {
    for (const bytes of entries) replica.apply(decodeEntry(bytes, 'an entry').effects);
  });
  replica.close();
  return { [`entryBytes${streams}`]: entries[0].length, [`applyMs${streams}`]: (1000 * seconds) / entries.length };
}

/** Entries a second, from that many replicas that each append as fast as they can. */
async function appendRate(rig: Rig, writers: number): Promise<number> {
  const etcd = await rig.server('etcd', (dataDir) => startEtcd({ members: CLUSTER_SIZE, dataDir }));
  const replicas = [];
  while (replicas.length < writers) replicas.push(await openReplica(rig, etcd.endpoints));
  let entries = 0;
  const endMs = performance.now() + 1000 * APPEND_SECONDS * rig.settings.scale;
  const append = async ({ metadata }) => {
    while (performance.now() < endMs) {
      const row = segmentRow(entries++, 100);
      await metadata.change((draft) => draft.put('segments', row));
    }
  };
  const seconds = await secondsOf(() => Promise.all(replicas.map(append)));
  for (const replica of replicas) await replica.close();
  return entries / seconds;
}

export const entries: Scenario = {
  name: 'entries',
  stage: 'entries',
  warmUpRounds: 0,
  maxRounds: 1,
  sides: {
    async Weir(rig) {
      const costs = { ...(await entryCost(rig, 10)), ...(await entryCost(rig, 1000)) };
      return { ...costs, appendsAlone: await appendRate(rig, 1), appendsContended: await appendRate(rig, 4) };
    },
  },
};

/** Full segments of one partition each. Only their rows exist. */
function* rowsOf(count: number) {
  for (let first = 0; first < count; first += SEGMENTS_IN_ENTRY) {
    yield Array.from({ length: Math.min(SEGMENTS_IN_ENTRY, count - first) }, (_, at) => segmentRow(first + at, 1));
  }
}

/** The index of large streams, where each range is an object: acks while its snapshot is taken, and a start from that. */
export const segments = atBothSizes('segments', 100_000, async (rig, count) => {
  const weir = await rig.newWeir();
  const target = targetOf([weir]);
  await weir.start();
  await createTopic(rig, { ...target, topicConfigs: { 'retention.ms': '-1' } }, PARTITIONS);
  const live = await createTopic(rig, target, 1);
  await weir.stop();
  const bucket = join(weir.dataDir, 'bucket');
  await indexSegments(await openFolderStore(bucket), rowsOf(count));

  await weir.start({ tuning: { snapshotEveryEntries: 1 } });
  const snapshots = join(bucket, 'metadata', 'snapshots');
  const newest = async () => (await readdir(snapshots).catch(() => [])).findLast((name) => /^\d+$/.test(name));
  const probe = { recordBytes: KiB, partitionRates: [PROBE_RATE], seconds: 8 * rig.settings.scale };
  const { longestWaitSeconds } = await rig.load({ kind: 'probe', ...live, ...probe });
  await until('the snapshot', async () => (await newest()) !== undefined);
  const snapshotMegabytes = (await stat(join(snapshots, await newest()))).size / MB;
  await weir.kill();

  const startSeconds = await secondsOf(() => weir.start());
  const indexed = await weir.metric('weir_segments');
  if (indexed < count) throw new Error(`the broker knows ${indexed} segments of ${count}`);
  return {
    longestWaitSeconds,
    startSeconds,
    snapshotMegabytes,
    replicaMegabytes: (await stat(join(weir.dataDir, 'replica.sqlite'))).size / MB,
    peakMegabytes: watchUsage([weir.pid]).stop().residentBytes / MB,
  };
});
