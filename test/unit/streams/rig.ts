import { startIncarnation } from '#broker/cluster/incarnation';
import { LoneMembership } from '#broker/cluster/lone';
import { openMetadata } from '#metadata/open-metadata';
import { batchSizeBytes, endOffsetOf } from '#protocol/batch-header';
import { buildBatch, readRecords } from '#protocol/records';
import { openWalFolder } from '#wal/folder';
import { brokerSettings } from '../../support/simulated-broker.ts';

/** A lone storage engine with no features on it, and one shard. */
export async function startEngine(world, overrides = {}) {
  const process = world.machine('a').start();
  const { runtime, store } = process;
  const settings = brokerSettings('a', overrides);
  const signal = new AbortController().signal;
  const folder = await openWalFolder(runtime, '/data/wal');
  const metadata = await openMetadata({ runtime, store, replicaPath: ':memory:', snapshotEveryEntries: 32 });
  const ground = { runtime, store, metadata, folder, settings };
  const membership = new LoneMembership(ground);
  const { engine, directory } = await startIncarnation(ground, { membership, signal, onStop() {} });
  await metadata.change((draft, view) => {
    const exposed = settings.durability === 'wal';
    if (view.shards.size === 0)
      directory.draftPartitions(draft, view, { topicId: null, exposed, firstNumber: 0, count: 1 });
  });
  await world.until(() => engine.shards.get(1));
  return { process, engine, metadata, shard: engine.shards.get(1) };
}

export function appendAt(stream, baseOffset, value, timestamp = 1) {
  stream.append(buildBatch({ baseOffset, records: [{ timestamp, value: Buffer.from(value) }] }));
}

/** Every `[offset, value]` from `offset` on. */
export async function readAll(stream, offset = stream.startOffset) {
  const found = [];
  for (;;) {
    const bytes = await stream.read(offset, { maxBytes: 20_000, oversized: 'whole' });
    if (bytes.length === 0) return found;
    for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
      const records = readRecords(bytes.subarray(at, at + batchSizeBytes(bytes, at)));
      found.push(...records.map((record) => [record.offset, String(record.value)]));
      offset = endOffsetOf(bytes, at);
    }
  }
}
