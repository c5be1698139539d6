/** `weir consume` */
import { setTimeout as delay } from 'node:timers/promises';
import type { Client, Consumer, PartitionOffset, Position, Reader, StoredRecord } from '#client/index';
import { withClient } from '../remote/client.ts';
import type { RemoteOptions } from '../remote/options.ts';
import { printable } from '../remote/output.ts';
import { refusal } from '../settings/values.ts';
import { onStopSignal } from '../stop-signal.ts';
import { jsonOf } from './record-json.ts';

export interface ConsumeOptions extends RemoteOptions {
  group?: string;
  from?: Position;
  partition?: number[];
  follow?: boolean;
  max?: number;
  keySeparator?: string;
  readUncommitted?: boolean;
}

const CATCH_UP_POLL_MS = 100;
const NEWLINE = Buffer.from('\n');
const NOTHING = Buffer.alloc(0);

/** A pipe gets the bytes as they are; a terminal must not be steered by them. */
function render(records: readonly StoredRecord[], { json, keySeparator }: ConsumeOptions): Buffer | string {
  if (json) return records.map((record) => `${JSON.stringify(jsonOf(record))}\n`).join('');
  const separator = Buffer.from(keySeparator ?? '');
  const shown = (bytes: Buffer | null): Buffer =>
    bytes && process.stdout.isTTY ? Buffer.from(printable(bytes.toString())) : (bytes ?? NOTHING);
  return Buffer.concat(
    records.flatMap(({ key, value }) => [keySeparator ? shown(key) : NOTHING, separator, shown(value), NEWLINE]),
  );
}

/** Resolves to false if the reader has gone, as `head` does. */
function write(output: Buffer | string): Promise<boolean> {
  return new Promise((resolve, reject) => {
    process.stdout.write(output, (error?: NodeJS.ErrnoException | null) => {
      if (error && error.code !== 'EPIPE') reject(error);
      else resolve(!error);
    });
  });
}

/** Resolves once the group has committed what the topic holds now. */
async function caughtUp(
  weir: Client,
  topic: string,
  { group, from }: ConsumeOptions,
  signal: AbortSignal,
): Promise<void> {
  const byPartition = (offsets: PartitionOffset[]): Map<number, number> =>
    new Map(offsets.map(({ partition, offset }) => [partition, offset]));
  const ends = await weir.topics.offsets(topic, 'latest');
  const starts = byPartition(await weir.topics.offsets(topic, from ?? 'earliest'));
  while (!signal.aborted) {
    await delay(CATCH_UP_POLL_MS);
    const found = await weir.groups.describe(group!).catch((error: { code?: string }) => {
      if (error.code !== 'GROUP_ID_NOT_FOUND') throw error as Error;
    });
    if (!found) continue;
    const own = found.partitions.filter((each) => each.topic === topic);
    const reached = byPartition(
      own.map((each) => ({ ...each, offset: Math.max(each.committedOffset, each.startOffset) })),
    );
    if (ends.every(({ partition, offset }) => (reached.get(partition) ?? starts.get(partition) ?? 0) >= offset)) return;
  }
}

function open(weir: Client, topic: string, options: ConsumeOptions): Reader | Consumer {
  const { group, from, follow, partition: partitions, readUncommitted } = options;
  if (group === undefined) return weir.read(topic, { from, follow, partitions, readUncommitted });
  if (typeof from === 'object' && !(from instanceof Date)) {
    throw refusal('to put a group at given offsets, use weir group reset');
  }
  const commitIntervalMs = follow ? undefined : CATCH_UP_POLL_MS;
  return weir.consume(topic, { group, from, readUncommitted, commitIntervalMs, clientId: 'weir-cli' });
}

async function* oneByOne(records: AsyncIterable<StoredRecord>): AsyncGenerator<StoredRecord[]> {
  for await (const record of records) yield [record];
}

async function print(source: Reader | Consumer, options: ConsumeOptions): Promise<void> {
  let left = options.max ?? Infinity;
  // A group commits what the loop has moved past, which must be no more than was printed.
  const mayEndMidBatch = options.group !== undefined && options.max !== undefined;
  for await (const records of mayEndMidBatch ? oneByOne(source) : source.batches()) {
    if (!(await write(render(records.slice(0, left), options)))) return;
    left -= records.length;
    if (left <= 0) source.stop();
  }
}

export function consume(topic: string, options: ConsumeOptions): Promise<void> {
  return withClient(options, async (weir) => {
    const source = open(weir, topic, options);
    const ended = new AbortController();
    onStopSignal('stopped at once', () => source.stop());
    const endsWhenCaughtUp = options.group !== undefined && !options.follow;
    await Promise.all([
      print(source, options).finally(() => ended.abort()),
      endsWhenCaughtUp && caughtUp(weir, topic, options, ended.signal).finally(() => source.stop()),
    ]);
  });
}
