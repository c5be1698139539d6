/** Brings groups' positions from Kafka to Weir. */
import type { SourceGroup } from './kafka/groups.ts';
import { type Target, method } from './target.ts';

/** Stores a group's positions in a topic whose partitions end at `endOffsets` on Weir. False if it has members there. */
export async function importPositions(
  target: Target,
  group: SourceGroup,
  { topic, endOffsets, exact }: { topic: string; endOffsets: readonly number[]; exact: boolean },
): Promise<boolean> {
  // A consumer that started beyond the end would be reset.
  const positions = (group.positions.get(topic) ?? [])
    .filter(({ partition }) => partition < endOffsets.length)
    .map((each) => ({ ...each, offset: BigInt(Math.min(each.offset, endOffsets[each.partition]!)) }));
  if (positions.length === 0) return true;
  return !(await target.call(method.importPositions, { topic, group: group.id, positions, exact })).inUse;
}
