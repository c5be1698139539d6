/**
 * `weir migrate rollback`: closes topics on Weir, and appends to Kafka the committed records that they took since the cutover.
 *
 * Kafka gives the records new offsets, without the gaps of markers, aborts and compaction. The n-th record since the
 * cutover goes n places after where Kafka ended when the rollback began. That translates positions, and tells a rollback
 * that resumes how far the last one came.
 */
import type { GroupPosition, TopicReader } from '#broker/imports/positions';
import { counted, printResult } from '#cli/remote/output';
import { refusal } from '#cli/settings/values';
import { retriable } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import { originOf } from './continuity.ts';
import { checkNoMembers } from './cutover.ts';
import { type TopicConfigs, isCompacted, readConfigs } from './kafka/configs.ts';
import { type SourceGroup, commitPositions, readGroups } from './kafka/groups.ts';
import { type SourcePartition, nameOf } from './kafka/source.ts';
import { PartitionWriter } from './kafka/writer.ts';
import { Cursor, differenceOf, sourceRecords, targetRecords } from './records.ts';
import { select } from './selection.ts';
import { type Sides, patiently, say, sum } from './sides.ts';
import type { ImportDetails } from './target.ts';

const BATCH_BYTES = 512 * KiB;

export interface RollbackOptions {
  /** Goes on although Kafka's topic was written to after the cutover. */
  skipStrays?: boolean;
  json?: boolean;
}

export interface RolledBack {
  topic: string;
  /** Those of an earlier, broken-off run too. */
  records: number;
  groups: { group: string; positions: { partition: number; weirOffset: number; kafkaOffset: number }[] }[];
  warnings: string[];
}

async function readersOf({ target }: Sides, topic: string): Promise<TopicReader[]> {
  const readers = await patiently(() => target.readers(topic));
  const busy = readers.find(({ memberCount }) => memberCount > 0);
  if (!busy) return readers;
  const members = counted(busy.memberCount, 'member');
  throw refusal(`the group ${busy.group}, which reads ${topic}, still has ${members} on Weir; stop them first`);
}

/** Gives where Kafka ends. */
async function checkReady(sides: Sides, topic: string, { skipStrays }: RollbackOptions): Promise<number[]> {
  const copy = await sides.target.describe(topic);
  const { partitions } = originOf(copy, await sides.source.layout([topic]));
  if (partitions.length !== copy.partitions.length) {
    const counts = `${copy.partitions.length} partitions on Weir and ${partitions.length} on Kafka`;
    throw refusal(`${topic} has ${counts}; add partitions to the side that has fewer`);
  }
  await readersOf(sides, topic);
  const ends = await sides.source.offsets(partitions, 'end');
  const surplus = ends.map((end, at) => end - (copy.cutoverOffsets[at] ?? 0));
  if (surplus.some((count) => count < 0)) throw refusal(`${topic} was truncated on Kafka after the cutover`);
  if (copy.stage === 'open' && sum(surplus) > 0 && !skipStrays) {
    const remedy =
      'stop what writes there. With --skip-strays, groups that had read on past the cutover pass over them';
    throw refusal(`${topic} has ${counted(sum(surplus), 'offset')} on Kafka from after the cutover; ${remedy}`);
  }
  return ends;
}

/** Copies one partition back. Gives the count of records, and Kafka's offset for each of the `wanted` offsets on Weir. */
async function returnPartition(
  { source, target }: Sides,
  { copy, partition, configs }: { copy: ImportDetails; partition: SourcePartition; configs: TopicConfigs },
  wanted: readonly number[],
): Promise<{ count: number; translated: Map<number, number> }> {
  const at = partition.partition;
  const cutoverOffset = copy.cutoverOffsets[at] ?? 0;
  const firstOffset = copy.returnOffsets[at]!;
  const [start, end] = await patiently(() =>
    Promise.all([source.offsets([partition], 'start'), source.offsets([partition], 'end')]),
  );
  const there = { startOffset: Math.max(firstOffset, start[0]!), endOffset: end[0]! };
  const earlier = new Cursor(sourceRecords(source, partition, there));
  const batchBytes = Math.min(BATCH_BYTES, Number(configs.all.get('max.message.bytes') ?? Infinity) / 2);
  const writer = new PartitionWriter(source, partition, there.endOffset, batchBytes);
  const translated = new Map(wanted.filter((offset) => offset <= cutoverOffset).map((offset) => [offset, offset]));
  const open = wanted.filter((offset) => offset > cutoverOffset).sort((a, b) => b - a);
  const foreign = (offset: number): Error =>
    refusal(`offset ${offset} of ${nameOf(partition)} on Kafka is not from this rollback; something else wrote there`);
  const { startOffset, endOffset } = copy.partitions[at]!;
  let offset = firstOffset;
  for await (const records of targetRecords(target, partition, {
    startOffset: Math.max(cutoverOffset, startOffset),
    endOffset,
  })) {
    for (const record of records) {
      while ((open.at(-1) ?? Infinity) <= record.offset) translated.set(open.pop()!, offset);
      if (offset >= there.endOffset) {
        await writer.add(record);
      } else if ((earlier.head ?? (await earlier.load()))?.offset === offset) {
        // Kafka may have stamped it with its own time.
        if ((differenceOf(earlier.head!, record) ?? 'timestamp') !== 'timestamp') throw foreign(offset);
        earlier.advance();
      } else if (offset >= there.startOffset && !isCompacted(configs)) {
        throw foreign(offset);
      }
      offset++;
    }
  }
  await writer.flush();
  if (offset < there.endOffset) throw foreign(offset);
  for (const rest of open) translated.set(rest, offset);
  return { count: offset - firstOffset, translated };
}

async function returnTopic(sides: Sides, topic: string, groups: readonly SourceGroup[]): Promise<RolledBack> {
  const { source, target } = sides;
  const copy = await patiently(async () => {
    const closed = await target.describe(topic);
    if (closed.partitions.every(({ endOffset, stableOffset }) => stableOffset === endOffset)) return closed;
    throw retriable(
      'UNSTABLE_OFFSET_COMMIT',
      `${topic} has an open transaction on Weir; roll back again once it has ended`,
    );
  });
  const readers = await readersOf(sides, topic);
  const { partitions } = originOf(copy, await patiently(() => source.layout([topic])));
  const configs = await patiently(() => readConfigs(source, topic));
  const positions = readers.flatMap((reader) => reader.positions);
  const result: RolledBack = { topic, records: 0, groups: [], warnings: [] };
  const translations: Map<number, number>[] = [];
  for (const partition of partitions) {
    const at = partition.partition;
    const wanted = positions.flatMap((each) => (each.partition === at ? each.offset : []));
    const { count, translated } = await returnPartition(sides, { copy, partition, configs }, wanted);
    result.records += count;
    translations.push(translated);
    const droppedCount = copy.partitions[at]!.startOffset - (copy.cutoverOffsets[at] ?? 0);
    if (droppedCount <= 0) continue;
    result.warnings.push(
      `Weir had dropped ${counted(droppedCount, 'offset')} of ${nameOf(partition)} from after the cutover.`,
    );
  }
  for (const { group, positions: own } of readers.filter((reader) => reader.positions.length > 0)) {
    const onKafka = groups.find(({ id }) => id === group)?.positions.get(topic) ?? [];
    const moved = own.map((position): GroupPosition => {
      const { partition, offset } = position;
      // A group that went on reading on Kafka, and not past the cutover here, stays where it is.
      const stayed = onKafka.find((each) => each.partition === partition && each.offset > offset);
      const isBefore = offset <= (copy.cutoverOffsets[partition] ?? 0);
      return isBefore && stayed ? stayed : { ...position, offset: translations[partition]!.get(offset)! };
    });
    await patiently(() => commitPositions(source, { group, topic, positions: moved }));
    const pairs = own.map(({ partition, offset }, at) => ({
      partition,
      weirOffset: offset,
      kafkaOffset: moved[at]!.offset,
    }));
    result.groups.push({ group, positions: pairs });
  }
  await patiently(() => target.advance(topic, 'returned'));
  return result;
}

function linesOf(results: RolledBack[]): string[] {
  return results.flatMap(({ topic, records, groups, warnings }) => [
    `${topic} is back on Kafka, with ${counted(records, 'record')} from Weir and the offsets of ${counted(groups.length, 'group')}.`,
    ...warnings,
  ]);
}

/** No topic is closed unless all pass the checks, and all are closed before any is copied. */
export async function rollback(sides: Sides, patterns: string[], options: RollbackOptions): Promise<void> {
  const imports = await sides.target.imports();
  const topics = select(patterns, [...imports.keys()], 'that was imported').filter((topic) => {
    const { stage } = imports.get(topic)!;
    if (stage === 'copying') throw refusal(`${topic} has not been cut over, so Kafka has all of it`);
    if (stage === 'returned') say(`${topic} is back on Kafka already`);
    return stage !== 'returned';
  });
  const ends = new Map<string, number[]>();
  for (const topic of topics) ends.set(topic, await checkReady(sides, topic, options));
  const groups = await patiently(() => readGroups(sides.source));
  for (const topic of topics) checkNoMembers(groups, topic);
  for (const topic of topics) await patiently(() => sides.target.advance(topic, 'returning', ends.get(topic)));
  const results: RolledBack[] = [];
  try {
    for (const topic of topics) {
      say(`Copying ${topic} back`);
      results.push(await returnTopic(sides, topic, groups));
    }
  } finally {
    printResult(options, results, linesOf);
  }
}
