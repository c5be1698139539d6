import type { ShardRow } from '#metadata/rows';

export function logStreamId(shardId: number): number {
  return 2 * shardId;
}

export function journalStreamId(shardId: number): number {
  return 2 * shardId + 1;
}

export function shardIdOf(streamId: number): number {
  return Math.floor(streamId / 2);
}

export function isLog(streamId: number): boolean {
  return streamId % 2 === 0;
}

/** The column of the shard's row that holds this stream's start offset. */
export function startColumnOf(streamId: number): 'logStart' | 'journalStart' {
  return isLog(streamId) ? 'logStart' : 'journalStart';
}

export function streamIdsOf(rows: readonly ShardRow[]): number[] {
  return rows.flatMap((row) => [logStreamId(row.id), journalStreamId(row.id)]);
}
