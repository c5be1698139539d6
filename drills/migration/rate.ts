/** The rate of a copy, beside that of Kafka's own consumer on the same topic. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { QUICK_JVM, QUIET_LOGS } from '#cli/programs/kafka';
import { refusal } from '#cli/settings/values';
import { Source } from '#migrate/kafka/source';
import { readSettings } from '#migrate/kafka/properties';
import { PartitionWriter } from '#migrate/kafka/writer';
import type { Copied } from '#migrate/start';
import { KiB } from '#runtime/sizes';
import { randomBytes } from 'node:crypto';
import type { Drill } from '../drill.ts';
import { PARTITIONS } from './applications.ts';

export const BULK = 'history';
const RECORD_BYTES = 1000;

async function fill(bootstrap: string, records: number): Promise<void> {
  const source = new Source(readSettings({ source: bootstrap }));
  const record = {
    offset: 0,
    codec: 0,
    timestamp: Date.now(),
    key: null,
    value: randomBytes(RECORD_BYTES),
    headers: [],
  };
  try {
    for (const partition of (await source.layout([BULK])).topics.get(BULK)!.partitions) {
      const writer = new PartitionWriter(source, partition, 0, 256 * KiB);
      for (let count = 0; count < records / PARTITIONS; count++) await writer.add(record);
      await writer.flush();
    }
  } finally {
    source.close();
  }
}

/** By the tool's own clock, without the time that it takes to start and to join its group. */
async function consumerMs(classpath: string, bootstrap: string, records: number, jvmFlags: string[]): Promise<number> {
  const tool = [...jvmFlags, '-cp', classpath, 'org.apache.kafka.tools.ConsumerPerformance'];
  const flags = ['--bootstrap-server', bootstrap, '--topic', BULK, '--messages', String(records), '--timeout', '60000'];
  const { stdout } = await promisify(execFile)('java', [...tool, ...flags], { timeout: 600_000 });
  const [headings = [], values = []] = stdout
    .split('\n')
    .filter((line) => line.includes(', '))
    .slice(-2)
    .map((line) => line.split(', '));
  const field = (name: string): number => Number(values[headings.indexOf(name)]);
  if (!(field('data.consumed.in.nMsg') >= records)) throw refusal(`Kafka's consumer did not read the topic: ${stdout}`);
  return field('fetch.time.ms');
}

export async function compareRates(
  { quick, report }: Drill,
  {
    classpath,
    bootstrap,
    migrate,
  }: { classpath: string; bootstrap: string; migrate: (...args: string[]) => Promise<string> },
): Promise<void> {
  const records = quick ? 20_000 : 1_000_000;
  const megabytes = (records * RECORD_BYTES) / 1e6;
  report.step(`Timing a copy of ${megabytes} MB against Kafka's own consumer`);
  await fill(bootstrap, records);
  // Only the full form judges the rates, and there the consumer has all of Java's compilers.
  const jvmFlags = quick ? QUICK_JVM : [QUIET_LOGS];
  const plain = (1000 * megabytes) / (await consumerMs(classpath, bootstrap, records, jvmFlags));
  const { copyingMs } = JSON.parse(await migrate('start', BULK, '--once', '--json')) as Copied;
  const copy = (1000 * megabytes) / copyingMs;
  report.figure('consumerRate', "Kafka's Java consumer reads", plain, 'MB/s');
  report.figure('copyRate', 'The migration copies', copy, 'MB/s');
  const evidence = `${copy.toFixed(0)} MB/s beside ${plain.toFixed(0)} MB/s, for ${megabytes} MB in records of ${RECORD_BYTES} bytes`;
  report.checkSpeed('The copy runs at half the rate of a plain consumer, or more', copy >= plain / 2, evidence);
}
