import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { zstd } from '#protocol/compression/zstd';
import { describeCluster, runWeir, startCluster, wireTo } from '../support/cluster.ts';
import { fetchPartition, produce } from '../support/kafka-requests.ts';
import { decodeBatches, keyedBatch, showRecord } from '../support/keyed-records.ts';
import { lastWords } from '../support/system.ts';

const KEY = 'customer-4711';

/** Every object and every broker's file that holds the key. */
async function placesOfKey({ minio, bucket, running }) {
  const contents = new Map();
  for (const { name } of await bucket.list()) {
    // Upkeep may delete an object between the listing and the read.
    contents.set(name, await minio.client.getObject(bucket.name, name).then(buffer, () => undefined));
  }
  for (const { dataDir } of running) {
    for (const name of await readdir(dataDir, { recursive: true })) {
      contents.set(join(dataDir, name), await readFile(join(dataDir, name)).catch(() => undefined));
    }
  }
  return [...contents].flatMap(([name, bytes]) => (bytes?.includes(KEY) ? name : []));
}

await describeCluster('weir topic erase', () => {
  test('through any broker leaves the key in no object, WAL or mirror copy, and warns of a versioned bucket', async () => {
    const tuning = { upkeepIntervalMs: 500, garbageGraceMs: 500 };
    const cluster = await startCluster({ brokers: 2, etcdMembers: 1, tuning });
    const { topic } = await cluster.pinnedTopic(1);
    const wire = await wireTo(cluster.brokers.get(1));
    for (const compression of [undefined, zstd]) {
      const batch = keyedBatch(['a=1', `${KEY}=private`, 'b=2'], { compression });
      expect(await produce(wire, topic, batch)).toMatchObject({ error: 'NONE' });
    }
    expect((await placesOfKey(cluster)).filter((name) => name.endsWith('.frames'))).toHaveLength(2);

    const weir = (...args) => runWeir(['topic', ...args, '--server', `127.0.0.1:${cluster.brokers.get(2).ports.grpc}`]);
    const stdout = `Erasure 1 is done: 2 records erased from ${topic.name}.\n`;
    expect(await weir('erase', topic.name, '--key', KEY)).toMatchObject({ code: 0, stdout });
    expect(await placesOfKey(cluster)).toEqual([]);
    for (const broker of cluster.running) expect(broker.output()).not.toContain(KEY);
    const { records } = decodeBatches((await fetchPartition(wire, topic)).records);
    expect(records.map(showRecord)).toEqual(['0:a=1', '2:b=2', '3:a=1', '5:b=2']);

    await cluster.minio.client.setBucketVersioning(cluster.bucket.name, { Status: 'Enabled' });
    await weir('erase', topic.name, '--key-hex', '61', '--no-wait');
    const second = JSON.parse((await weir('erasure', '2', '--json')).stdout);
    expect(second).toMatchObject({
      stage: 'done',
      erasedRecords: 2,
      warnings: [expect.stringContaining('is versioned:')],
    });
    expect(lastWords(await weir('erase', topic.name))).toContain('--key');
    expect(lastWords(await weir('erase', 'missing', '--key', 'k'))).toContain('no topic');
  });
});
