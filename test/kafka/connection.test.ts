import { expect, test } from 'vitest';
import { batchOf, createTopic, fetchRequest, produceRequest, valuesIn } from '../support/kafka-requests.ts';
import { connect, NODE, weirOnly, wire } from './broker.ts';

/** A request from its hex, with the size put in front. */
function frame(...hex: string[]) {
  const bytes = Buffer.from(`00000000${hex.join('').replaceAll(' ', '')}`, 'hex');
  bytes.writeInt32BE(bytes.length - 4);
  return bytes;
}

test('ApiVersions above the maximum gets UNSUPPORTED_VERSION in the first layout, and the connection stays', async () => {
  const client = await connect();
  const answer = await client.exchange(frame('0012 0063 00000007 ffff 00', '0261 0231 00'), 'ApiVersions', 0);
  expect(answer.error).toBe('UNSUPPORTED_VERSION');
  expect(answer.apiKeys).toContainEqual({ apiKey: 18, minVersion: 0, maxVersion: wire.newestVersionOf('ApiVersions') });
  expect(await client.call('ApiVersions', {}, 0)).toMatchObject({ error: 'NONE' });
});

test('a null client id in a flexible header is read, and unknown tagged fields are skipped', async () => {
  const header = '0003 000c 00000009 ffff 01 63 02 abcd';
  const metadataOfNoTopics = '01 00 00 02 50 00 51 03 010203';
  const answer = await wire.exchange(frame(header, metadataOfNoTopics), 'Metadata', 12);
  expect(answer).toMatchObject({ brokers: [NODE], topics: [] });
});

test('a request that arrives a byte at a time is answered', async () => {
  const client = await connect();
  const bytes = client.encode('Metadata', { topics: [] }, 12);
  const write = client.socket.write.bind(client.socket);
  client.socket.write = async () => {
    for (const byte of bytes) await new Promise((resolve) => write(Buffer.of(byte), () => setTimeout(resolve, 1)));
  };
  expect(await client.exchange(bytes, 'Metadata', 12)).toMatchObject({ brokers: [NODE] });
});

test('pipelined requests take effect, and are answered, in the order sent', async () => {
  const topic = await createTopic(wire);
  const values = Array.from({ length: 50 }, (_, index) => String(index));
  const writes = values.map((value) => wire.call('Produce', produceRequest(topic, batchOf([value]))));
  const read = wire.call('Fetch', fetchRequest(topic, [{}]));
  const offsets = (await Promise.all(writes)).map(({ responses }) => responses[0].partitionResponses[0].baseOffset);
  expect(offsets).toEqual(values.map(Number));
  expect(valuesIn((await read).responses[0].partitions[0])).toEqual(values);
});

test.for([
  ['an unknown request type', frame('7000 0000 00000001 ffff')],
  ['a version that is not advertised', frame('0003 0063 00000001 ffff 00')],
  ['a body that ends early', frame('0003 0001 00000001 ffff', '00000005 0001')],
  ['a negative size', Buffer.from('ffffffff', 'hex')],
  ['a size of two gigabytes', Buffer.from('7ffffff0', 'hex')],
  ['HTTP', Buffer.from('GET / HTTP/1.1\r\nHost: localhost\r\n\r\n')],
])('%s closes that connection and no other', async ([, bytes]) => {
  const client = await connect();
  client.socket.removeAllListeners('data').resume();
  client.socket.write(bytes);
  await client.closed;
  expect(await wire.call('Metadata', { topics: [] })).toMatchObject({ brokers: [NODE] });
});

test('old librdkafka finds the versions from which it infers compression and groups', () => {
  for (const name of ['Produce', 'FindCoordinator', 'JoinGroup', 'SyncGroup', 'Heartbeat', 'LeaveGroup']) {
    expect(wire.versionsOf(name), name).toContain(0);
  }
  expect(wire.versionsOf('OffsetFetch')).toContain(1);
  expect(wire.versionsOf('OffsetCommit')).toContain(2);
});

weirOnly('OffsetCommit 1, which Kafka 4 removed, is advertised', () => {
  expect(wire.versionsOf('OffsetCommit')).toContain(1);
});
