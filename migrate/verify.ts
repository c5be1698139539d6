/** `weir migrate verify`: what a consumer of committed records would read on each side, record by record. */
import { createHash } from 'node:crypto';
import { counted, printResult, table } from '#cli/remote/output';
import { refusal } from '#cli/settings/values';
import type { StoredRecord } from '#protocol/records';
import { originOf } from './continuity.ts';
import { isCompacted, readConfigs } from './kafka/configs.ts';
import { nameOf } from './kafka/source.ts';
import { Cursor, differenceOf, sourceRecords, targetRecords } from './records.ts';
import { select } from './selection.ts';
import { type Sides, say } from './sides.ts';

const MAX_SHOWN = 10;

export interface Comparison {
  equalRecords: number;
  /** On one side only, because the other has compacted them away. */
  compactedRecords: number;
  differenceCount: number;
  /** The first few. */
  differences: string[];
}

export interface Verdict extends Comparison {
  topic: string;
  /** Offsets that were not compared: not copied yet, or in an open transaction. */
  pendingOffsets: number;
  /** Offsets that Kafka still has, and that retention or a trim has taken from Weir. */
  droppedOffsets: number;
}

function note(result: Comparison, difference: string): void {
  if (result.differenceCount++ < MAX_SHOWN) result.differences.push(difference);
}

/**
 * Adds one partition's findings below `endOffset`. In a compacted topic, a record may be on one side only if it is a
 * tombstone or its key has a later record; the cursors then go on past `endOffset`, to find that one.
 */
export async function compare(
  { kafka, weir }: { kafka: Cursor; weir: Cursor },
  { name, endOffset, isCompacted }: { name: string; endOffset: number; isCompacted: boolean },
  result: Comparison,
): Promise<void> {
  const unexplained = new Map<string, string>();
  const digestOf = (key: Buffer): string => createHash('sha256').update(key).digest('base64');
  const lone = ({ offset, key, value }: StoredRecord, side: string): void => {
    const difference = `${name}: offset ${offset} is only on ${side}`;
    if (!isCompacted || !key) note(result, difference);
    else if (value === null) result.compactedRecords++;
    else unexplained.set(digestOf(key), difference);
  };
  for (;;) {
    const [theirs, ours] = [kafka.head ?? (await kafka.load()), weir.head ?? (await weir.load())];
    const offset = Math.min(theirs?.offset ?? Infinity, ours?.offset ?? Infinity);
    if (offset === Infinity || (offset >= endOffset && unexplained.size === 0)) break;
    const [a, b] = [theirs, ours].map((record) => (record?.offset === offset ? record : undefined));
    const { key } = (a ?? b)!;
    if (key && unexplained.size > 0 && unexplained.delete(digestOf(key))) result.compactedRecords++;
    if (a) kafka.advance();
    if (b) weir.advance();
    if (offset >= endOffset) continue;
    const field = a && b && differenceOf(a, b);
    if (!a || !b) lone((a ?? b)!, a ? 'Kafka' : 'Weir');
    else if (field) note(result, `${name}: offset ${offset} differs in its ${field}`);
    else result.equalRecords++;
  }
  for (const difference of unexplained.values()) note(result, difference);
}

async function verifyTopic({ source, target }: Sides, topic: string): Promise<Verdict> {
  const copy = await target.describe(topic);
  const { partitions } = originOf(copy, await source.layout([topic]));
  const compacts = isCompacted(await readConfigs(source, topic));
  const result = {
    topic,
    equalRecords: 0,
    compactedRecords: 0,
    differenceCount: 0,
    differences: [],
    pendingOffsets: 0,
    droppedOffsets: 0,
  };
  for (const partition of partitions) {
    const name = nameOf(partition);
    const offsetAt = async (at: 'start' | 'stable' | 'end'): Promise<number> =>
      (await source.offsets([partition], at))[0]!;
    const [start, stable, end] = [await offsetAt('start'), await offsetAt('stable'), await offsetAt('end')];
    const ours = copy.partitions[partition.partition] ?? { startOffset: 0, endOffset: 0, stableOffset: 0 };
    const sharedEnd = copy.stage === 'copying' ? end : (copy.cutoverOffsets[partition.partition] ?? 0);
    const startOffset = Math.max(start, ours.startOffset);
    const endOffset = Math.min(stable, ours.stableOffset, sharedEnd);
    result.pendingOffsets += Math.max(0, sharedEnd - Math.max(startOffset, endOffset));
    result.droppedOffsets += Math.max(0, Math.min(ours.startOffset, sharedEnd) - start);
    const copiedEnd = copy.stage === 'copying' ? ours.endOffset : sharedEnd;
    if (end < copiedEnd) note(result, `${name}: Kafka ends at ${end}, and was copied up to ${copiedEnd}`);
    if (copiedEnd > 0 && start > copiedEnd && copy.stage === 'copying') {
      note(result, `${name}: Kafka has dropped offsets ${copiedEnd} to ${start - 1}, which were not copied`);
    }
    if (copy.stage === 'open' && end > sharedEnd) {
      note(result, `${name}: offsets ${sharedEnd} to ${end - 1} were written to Kafka after the cutover`);
    }
    const kafka = new Cursor(
      sourceRecords(source, partition, { startOffset, endOffset: compacts ? stable : endOffset }),
    );
    const weir = new Cursor(
      targetRecords(target, partition, { startOffset, endOffset: compacts ? ours.stableOffset : endOffset }),
    );
    await compare({ kafka, weir }, { name, endOffset, isCompacted: compacts }, result);
  }
  return result;
}

function linesOf(verdicts: Verdict[]): string[] {
  const rows = verdicts.map((each) => [
    each.topic,
    each.equalRecords,
    each.compactedRecords,
    each.pendingOffsets,
    each.droppedOffsets,
    each.differenceCount,
  ]);
  return [
    ...table(['TOPIC', 'EQUAL', 'COMPACTED', 'NOT YET COPIED', 'DROPPED ON WEIR', 'DIFFERENT'], rows),
    ...verdicts.flatMap(({ differences }) => differences),
  ];
}

export async function verify(sides: Sides, patterns: string[], options: { json?: boolean }): Promise<void> {
  const verdicts: Verdict[] = [];
  for (const topic of select(patterns, [...(await sides.target.imports()).keys()], 'that was imported')) {
    say(`Comparing ${topic}`);
    verdicts.push(await verifyTopic(sides, topic));
  }
  printResult(options, verdicts, linesOf);
  const failed = verdicts.filter(({ differenceCount }) => differenceCount > 0);
  if (failed.length > 0) throw refusal(`Kafka and Weir differ in ${counted(failed.length, 'topic')}`);
}
