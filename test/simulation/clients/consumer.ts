import { fetchApi } from '#protocol/generated/fetch';
import { listOffsetsApi } from '#protocol/generated/list-offsets';
import type { PartitionModel } from '../checker/partition.ts';
import { check } from '../checker/violation.ts';
import { type Client, REQUEST_TIMEOUT_MS } from './client.ts';

export const EARLIEST = -2;
export const LATEST = -1;

/** The offset for a time, `EARLIEST` or `LATEST`. Undefined if it must be asked again. */
export async function listOffset(client: Client, partition: PartitionModel, timestamp: number) {
  const topics = [{ name: partition.topic.plan.name, partitions: [{ partitionIndex: partition.index, timestamp }] }];
  const request = { replicaId: -1, topics, timeoutMs: REQUEST_TIMEOUT_MS };
  const answer = (await (await client.leaderOf(partition))?.call(listOffsetsApi, request))?.topics[0].partitions[0];
  const what = `listing ${timestamp} of ${partition.name} as ${answer?.offset}`;
  return client.outcome(what, answer) === 'NONE' ? answer!.offset : undefined;
}

/**
 * Fetches once, from an offset that is known to exist or to be the end, and has the answer checked. Returns the offset
 * after what came, `gone` if the offset is out of range, and undefined if it must be asked again.
 */
export async function fetchFrom(
  client: Client,
  partition: PartitionModel,
  { offset, maxBytes = 1 << 20, maxWaitMs = 0 }: { offset: number; maxBytes?: number; maxWaitMs?: number },
): Promise<number | 'gone' | undefined> {
  const { history } = client;
  const connection = await client.leaderOf(partition);
  if (!connection) return undefined;
  const { witness } = connection;
  const { knownEnd } = partition;
  const { era } = witness;
  const currentLeaderEpoch = client.leaderEpochs.get(partition);
  const wanted = { partition: partition.index, fetchOffset: offset, partitionMaxBytes: maxBytes, currentLeaderEpoch };
  const topics = [{ topicId: partition.topic.id, partitions: [wanted] }];
  const response = await connection.call(fetchApi, { maxWaitMs, minBytes: 1, maxBytes, topics });
  const answer = response?.responses[0].partitions[0];
  const what = `fetching ${partition.name} from ${offset}, ${answer?.records?.length} bytes, end ${answer?.highWatermark}`;
  const outcome = client.outcome(what, answer, 'OFFSET_OUT_OF_RANGE');
  if (outcome === 'retry') return undefined;
  const isCurrent = !witness.mayBeStale && era === history.era;
  if (outcome === 'OFFSET_OUT_OF_RANGE') {
    const isExcused = !isCurrent || offset > knownEnd || offset < partition.deletableBelow || partition.hasRetention;
    check(isExcused, `${partition.name}: offset ${offset} is out of range, so what was acknowledged or read was lost`);
    return 'gone';
  }
  const { records, highWatermark, logStartOffset } = answer!;
  check(
    !isCurrent || highWatermark >= knownEnd,
    `${partition.name}: offsets ${highWatermark} to ${knownEnd}, acknowledged or read, were lost`,
  );
  partition.sawStart(logStartOffset);
  return partition.sawFetched(offset, records!, highWatermark, witness);
}
