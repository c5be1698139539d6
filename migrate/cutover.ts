/** `weir migrate cutover`: opens topics for writes, once Kafka's are still and Weir has all of them. */
import { setTimeout as delay } from 'node:timers/promises';
import { counted, printResult } from '#cli/remote/output';
import { refusal } from '#cli/settings/values';
import { maxTimestampOf } from '#protocol/batch-header';
import { checkContinuity, originOf } from './continuity.ts';
import { type SourceGroup, readGroups } from './kafka/groups.ts';
import { nameOf } from './kafka/source.ts';
import { importPositions } from './positions.ts';
import { Cursor, sourceRecords } from './records.ts';
import { select } from './selection.ts';
import { type Sides, patiently, say, sum } from './sides.ts';
import type { ImportDetails } from './target.ts';

export interface CutoverOptions {
  /** How long the source must be still, in milliseconds. */
  quiet: number;
  json?: boolean;
}

export interface CutOver {
  topic: string;
  /** By partition, on both sides. */
  endOffsets: number[];
  groups: string[];
  /** From when the source was first seen still until the topic was open. */
  pauseMs: number;
  /** From the time of the source's last batch until then. Null if there is none. */
  sinceLastRecordMs: number | null;
  warnings: string[];
}

export function checkNoMembers(groups: readonly SourceGroup[], topic: string): void {
  const busy = groups.find(({ topics, memberCount }) => topics.has(topic) && memberCount !== 0);
  if (!busy) return;
  const members = busy.memberCount === undefined ? 'members' : counted(busy.memberCount, 'member');
  throw refusal(`the group ${busy.id}, which reads ${topic}, still has ${members} on Kafka; stop them first`);
}

/** Kafka drops whole segments, so it keeps records that Weir's retention has taken already. */
async function checkNoneDropped(
  { source, target }: Sides,
  groups: readonly SourceGroup[],
  topic: string,
): Promise<void> {
  const copy = await target.describe(topic);
  const { partitions } = originOf(copy, await source.layout([topic]));
  const starts = await source.offsets(partitions, 'start');
  for (const { id, positions } of groups) {
    for (const { partition, offset } of positions.get(topic) ?? []) {
      const [from, kept] = [partitions[partition], copy.partitions[partition]];
      if (!from || !kept) continue;
      const dropped = { startOffset: Math.max(offset, starts[partition]!), endOffset: kept.startOffset };
      const unread = await new Cursor(sourceRecords(source, from, dropped)).load();
      if (!unread) continue;
      const span = `offsets ${unread.offset} to ${kept.startOffset - 1} of ${nameOf(from)}`;
      const remedy = 'let it read them on Kafka, or move or delete its offsets there';
      throw refusal(`the group ${id} has yet to read ${span}, which Weir no longer has; ${remedy}`);
    }
  }
}

async function endsAtSource({ source, target }: Sides, topic: string): Promise<number[]> {
  const { partitions } = originOf(await target.describe(topic), await source.layout([topic]));
  return source.offsets(partitions, 'end');
}

async function checkReady(sides: Sides, topic: string, firstEnds: readonly number[]): Promise<ImportDetails> {
  const copy = await sides.target.describe(topic);
  const ends = await checkContinuity(sides, copy, originOf(copy, await sides.source.layout([topic])));
  const growth = sum(ends.map(({ endOffset }) => endOffset)) - sum(firstEnds);
  if (growth > 0 || ends.length > firstEnds.length) {
    throw refusal(
      `${topic} is still growing on Kafka, by ${counted(growth, 'offset')} just now; stop its producers first`,
    );
  }
  const partition = ends.findIndex(({ endOffset, stableOffset }) => stableOffset < endOffset);
  if (partition >= 0) {
    const place = `${nameOf({ topic, partition })} at offset ${ends[partition]!.stableOffset}`;
    throw refusal(`a transaction is open on Kafka in ${place}; let it end or time out first`);
  }
  const lag = sum(
    ends.map(({ startOffset, endOffset }, at) => endOffset - (copy.partitions[at]?.endOffset || startOffset)),
  );
  if (lag > 0)
    throw refusal(`${topic} is ${counted(lag, 'offset')} behind Kafka; let \`weir migrate start\` catch up first`);
  return copy;
}

async function lastRecordMs({ target }: Sides, { topic, partitions }: ImportDetails): Promise<number> {
  let latestMs = -1;
  for (const [partition, { startOffset, endOffset }] of partitions.entries()) {
    if (startOffset === endOffset) continue;
    const { batches } = await target.read({ topic, partition }, endOffset - 1, { committed: false, maxBytes: 1 });
    if (batches.length > 0) latestMs = Math.max(latestMs, maxTimestampOf(batches));
  }
  return latestMs;
}

async function open(
  sides: Sides,
  topic: string,
  groups: readonly SourceGroup[],
  still: { endOffsets: number[]; sinceMs: number },
): Promise<CutOver> {
  const { endOffsets, sinceMs } = still;
  const readers = groups.filter(({ topics }) => topics.has(topic));
  const warnings: string[] = [];
  for (const group of readers) {
    if (await patiently(() => importPositions(sides.target, group, { topic, endOffsets, exact: true }))) continue;
    warnings.push(
      `The group ${group.id} has members on Weir, and is behind where it was on Kafka: it reads some records twice.`,
    );
  }
  const copy = await patiently(() => checkReady(sides, topic, endOffsets));
  await patiently(() => sides.target.advance(topic, 'open', endOffsets));
  const [pauseMs, openedMs] = [Math.round(performance.now() - sinceMs), Date.now()];
  const lastMs = await lastRecordMs(sides, copy).catch(() => -1);
  const sinceLastRecordMs = lastMs < 0 ? null : Math.max(0, openedMs - lastMs);
  return { topic, endOffsets, groups: readers.map(({ id }) => id), pauseMs, sinceLastRecordMs, warnings };
}

function linesOf(results: CutOver[]): string[] {
  return results.flatMap(({ topic, groups, pauseMs, sinceLastRecordMs, warnings }) => {
    const since =
      sinceLastRecordMs === null ? '' : `, and its last record is ${(sinceLastRecordMs / 1000).toFixed(1)} s old`;
    const pause = `The cutover paused it for ${(pauseMs / 1000).toFixed(1)} s${since}`;
    return [
      `${topic} is open for writes on Weir, with the offsets of ${counted(groups.length, 'group')}. ${pause}.`,
      ...warnings,
    ];
  });
}

/** No topic is opened unless all pass the checks. `beforeOpening` brings the last of what else follows the topics. */
export async function cutover(
  sides: Sides,
  patterns: string[],
  options: CutoverOptions,
  beforeOpening: (topics: string[]) => Promise<void>,
): Promise<void> {
  const imports = await sides.target.imports();
  const topics = select(patterns, [...imports.keys()], 'that was imported').filter((topic) => {
    const { stage } = imports.get(topic)!;
    if (stage === 'open') say(`${topic} is open already`);
    else if (stage !== 'copying') throw refusal(`${topic} has been rolled back; delete it on Weir to migrate it again`);
    return stage === 'copying';
  });
  await beforeOpening(topics);
  const firstEnds = new Map<string, number[]>();
  const sinceMs = performance.now();
  for (const topic of topics) firstEnds.set(topic, await endsAtSource(sides, topic));
  await Promise.all([delay(options.quiet), beforeOpening(topics)]);
  for (const topic of topics) await patiently(() => checkReady(sides, topic, firstEnds.get(topic)!));
  const groups = await patiently(() => readGroups(sides.source, { awaited: topics }));
  for (const topic of topics) checkNoMembers(groups, topic);
  for (const topic of topics) await patiently(() => checkNoneDropped(sides, groups, topic));
  const results: CutOver[] = [];
  try {
    for (const topic of topics)
      results.push(await open(sides, topic, groups, { endOffsets: firstEnds.get(topic)!, sinceMs }));
  } finally {
    printResult(options, results, linesOf);
  }
}
