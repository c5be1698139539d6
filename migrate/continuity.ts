/** Whether the source still continues what Weir has. Both sides are asked afresh, so nothing needs remembering. */
import type { Ends } from '#broker/imports/owner';
import { baseOffsetOf, endOffsetOf } from '#protocol/batch-header';
import { ErrorCode } from '#protocol/generated/error-codes';
import { WeirError, invalid, retriable } from '#runtime/errors';
import { checkCode } from './kafka/connection.ts';
import { type Layout, type SourcePartition, type SourceTopic, nameOf } from './kafka/source.ts';
import { differenceOf, recordsOf, wholeBatches } from './records.ts';
import type { Sides } from './sides.ts';
import type { ImportDetails, Imported } from './target.ts';

const BROKEN = 'SOURCE_BROKEN';
const CHECKS_AT_ONCE = 32;

function broken(topic: string, problem: string): WeirError {
  const remedy = `Weir keeps what it has; to copy afresh, run \`weir topic delete ${topic}\` and start again`;
  return invalid(BROKEN, `${problem}. ${remedy}`);
}

export function isBroken(error: unknown): boolean {
  return error instanceof WeirError && error.code === BROKEN;
}

/** The topic at the source, if it is the one that was imported. */
export function originOf({ topic, sourceClusterId, sourceTopicId }: Imported, layout: Layout): SourceTopic {
  if (sourceClusterId !== layout.clusterId) {
    throw invalid(BROKEN, `${topic} came from the Kafka cluster ${sourceClusterId}, and this is ${layout.clusterId}`);
  }
  const origin = layout.topics.get(topic);
  if (!origin) throw broken(topic, `${topic} was deleted on Kafka`);
  if (sourceTopicId && origin.id !== sourceTopicId) throw broken(topic, `${topic} was deleted and recreated on Kafka`);
  return origin;
}

/** A log that was cut and has grown again shows only in its records. Compaction may have taken any from either side. */
async function checkLastBatch({ source, target }: Sides, partition: SourcePartition, endOffset: number): Promise<void> {
  const offset = endOffset - 1;
  const [[data], read] = await Promise.all([
    source.fetch([{ ...partition, offset }], { maxBytes: 1 }),
    target.read(partition, offset, { committed: false, maxBytes: 1 }),
  ]);
  if (!data || data.errorCode === ErrorCode.OFFSET_OUT_OF_RANGE) {
    throw retriable('OFFSET_NOT_AVAILABLE', `${nameOf(partition)} is being trimmed on Kafka`);
  }
  checkCode(data, `give offset ${offset} of ${nameOf(partition)}`);
  const [theirs] = wholeBatches(data.records);
  const [ours] = wholeBatches(read.batches);
  if (!theirs || !ours || baseOffsetOf(theirs) >= endOffset) return;
  const copies = new Map(recordsOf(ours).map((record) => [record.offset, record]));
  const differs = recordsOf(theirs).some((record) => differenceOf(record, copies.get(record.offset) ?? record));
  if (!differs && endOffsetOf(theirs) === endOffset) return;
  const problem = `it has other records at offset ${offset} than were copied`;
  throw broken(partition.topic, `${nameOf(partition)} was truncated on Kafka and has grown again: ${problem}`);
}

/** Gives the source's ends, by partition. `copy` must have been described before this call. */
export async function checkContinuity(sides: Sides, copy: ImportDetails, origin: SourceTopic): Promise<Ends[]> {
  const { topic } = copy;
  const { partitions } = origin;
  if (partitions.length < copy.partitions.length) {
    throw broken(topic, `${topic} has ${partitions.length} partitions on Kafka, and ${copy.partitions.length} on Weir`);
  }
  const starts = await sides.source.offsets(partitions, 'start');
  const stables = await sides.source.offsets(partitions, 'stable');
  const ends = await sides.source.offsets(partitions, 'end');
  const check = async (partition: SourcePartition): Promise<void> => {
    const { startOffset = 0, endOffset = 0 } = copy.partitions[partition.partition] ?? {};
    const [start, end] = [starts[partition.partition]!, ends[partition.partition]!];
    const name = nameOf(partition);
    if (end < endOffset) {
      throw broken(topic, `${name} was truncated on Kafka: it ends at ${end}, and was copied up to ${endOffset}`);
    }
    if (endOffset > 0 && start > endOffset) {
      throw broken(
        topic,
        `retention overtook the copy of ${name}: Kafka has dropped offsets ${endOffset} to ${start - 1}`,
      );
    }
    if (Math.max(start, startOffset) < endOffset) await checkLastBatch(sides, partition, endOffset);
  };
  for (let first = 0; first < partitions.length; first += CHECKS_AT_ONCE) {
    await Promise.all(partitions.slice(first, first + CHECKS_AT_ONCE).map(check));
  }
  return ends.map((endOffset, at) => ({ startOffset: starts[at]!, endOffset, stableOffset: stables[at]! }));
}
