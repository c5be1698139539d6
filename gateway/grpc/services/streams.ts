import type { Piece, Visibility } from '#broker/routing/topic-reader';
import { type RecordBatchSchema, StreamService } from '#proto/generated/weir/v1/stream_pb';
import { type Method, type Reply, serverStream } from '../method.ts';
import { positionOf } from '../shapes.ts';

const { method } = StreamService;

function batchOf({ records, ...place }: Piece): Reply<typeof RecordBatchSchema> {
  return {
    ...place,
    records: records.map(({ offset, timestamp, key, value, headers }) => ({
      offset,
      timestampMs: timestamp,
      key,
      value,
      headers,
    })),
  };
}

function visibilityOf({ readUncommitted }: { readUncommitted: boolean }): Visibility {
  return readUncommitted ? 'uncommitted' : 'committed';
}

export const streamMethods: Method[] = [
  serverStream(method.read, async ({ broker, principal, closing }, request, send) => {
    const read = {
      topic: request.topic,
      from: positionOf(request.from) ?? { at: 'earliest' },
      partitions: request.partitions.length > 0 ? request.partitions : undefined,
      until: request.follow ? 'ever' : 'end',
      visibility: visibilityOf(request),
    } as const;
    for await (const piece of broker.routing.reading.read(principal, read, closing))
      await send({ batch: batchOf(piece) });
  }),
];
