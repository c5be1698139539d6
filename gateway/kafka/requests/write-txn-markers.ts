/** WriteTxnMarkers, as `kafka-transactions abort` sends it. Weir's coordinators do not use it, so it commits nothing. */
import { ErrorCode } from '#protocol/generated/error-codes';
import { type WritableTxnMarker, writeTxnMarkersApi } from '#protocol/generated/write-txn-markers';
import { type RequestContext, defineHandler } from '../handler.ts';

async function write(
  marker: WritableTxnMarker,
  topic: string,
  partition: number,
  { broker, principal, errorOf }: RequestContext,
): Promise<number> {
  if (marker.transactionResult) return ErrorCode.INVALID_REQUEST;
  try {
    await broker.transactions.forceAbort(principal, { topic, partition }, marker);
    return ErrorCode.NONE;
  } catch (error) {
    return errorOf(error).errorCode;
  }
}

export const writeTxnMarkers = defineHandler({
  api: writeTxnMarkersApi,
  versions: [0, 2],
  async handle(request, context) {
    const markers = request.markers.map(async (marker) => {
      const topics = marker.topics.map(async ({ name, partitionIndexes }) => {
        const partitions = partitionIndexes.map(async (partitionIndex) => ({
          partitionIndex,
          errorCode: await write(marker, name, partitionIndex, context),
        }));
        return { name, partitions: await Promise.all(partitions) };
      });
      return { producerId: marker.producerId, topics: await Promise.all(topics) };
    });
    return { markers: await Promise.all(markers) };
  },
});
