/** kcat. Debian's has an old librdkafka, which turns features on by looking for old versions in a broker's ranges. */
import { afterAll, beforeAll, expect, test } from 'vitest';
import { codecOf } from '#protocol/batch-header';
import { createTopic, fetchPartition, produceValues } from '../support/kafka-requests.ts';
import { startTarget, uniqueName } from '../support/kafka-target.ts';
import { runClient } from '../support/kafka-tools.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { program } from '../support/programs.ts';
import { describeWith } from '../support/programs-suite.ts';

const CODEC_IDS = { gzip: 1, snappy: 2, lz4: 3, zstd: 4 };

await describeWith(['kcat'], 'kcat', () => {
  let broker, wire;
  beforeAll(async () => {
    broker = await startTarget();
    wire = await connectKafka(broker.bootstrap);
  });
  afterAll(async () => {
    wire?.close();
    await broker?.close();
  });

  async function kcat(line: string, stdin?: string) {
    return runClient(await program('kcat'), ['-b', broker.bootstrap, '-q', ...line.split(' ')], stdin);
  }

  test.for(Object.keys(CODEC_IDS))('produces with %s, which is stored compressed and read back', async (codec) => {
    const topic = await createTopic(wire);
    const lines = Array.from({ length: 100 }, (_, i) => `${'compressible '.repeat(40)}${i}\n`).join('');
    await kcat(`-P -t ${topic.name} -z ${codec}`, lines);
    const { records } = await fetchPartition(wire, topic);
    expect(codecOf(records)).toBe(CODEC_IDS[codec]);
    expect(records.length).toBeLessThan(lines.length / 2);
    expect(await kcat(`-C -t ${topic.name} -e`)).toBe(lines);
  });

  test('creates a topic by producing, keeps keys and headers, and lists the topic', async () => {
    const topic = uniqueName();
    await kcat(`-P -t ${topic} -K : -H colour=red`, 'key:value\n');
    expect(await kcat(`-C -t ${topic} -e -f %o,%k,%s,%h`)).toBe('0,key,value,colour=red');
    expect(JSON.parse(await kcat(`-L -J -t ${topic}`))).toMatchObject({
      brokers: [{ id: 1, name: broker.bootstrap }],
      topics: [{ topic, partitions: [{ partition: 0, leader: 1 }] }],
    });
  });

  test('consumes in a group, commits, and resumes', async () => {
    const topic = await createTopic(wire);
    const consume = () => kcat(`-X auto.offset.reset=earliest -e -G ${topic.name} ${topic.name}`);
    await produceValues(wire, topic, ['a', 'b']);
    expect(await consume()).toBe('a\nb\n');
    await produceValues(wire, topic, ['c']);
    expect(await consume()).toBe('c\n');
  });

  test('seeks by time', async () => {
    const topic = await createTopic(wire);
    const nowMs = Date.now();
    await produceValues(wire, topic, ['a', 'b', 'c'], { timestamps: [nowMs - 30, nowMs - 20, nowMs - 10] });
    expect(await kcat(`-C -t ${topic.name} -e -o s@${nowMs - 25}`)).toBe('b\nc\n');
    expect(await kcat(`-Q -t ${topic.name}:0:${nowMs - 15}`)).toContain('offset 2');
  });
});
