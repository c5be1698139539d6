/** What an operator asks of one partition's producers. */
import type { BrokerContext } from '#broker/context';
import type { Partition } from '#broker/topics/partition';
import { invalid } from '#runtime/errors';
import { markPartition } from './markers.ts';
import type { ProducerDescription, ProducerIdentity } from './types.ts';

export interface AbortRequest extends ProducerIdentity {
  /** As the partition described it. A lower one shows that the request is out of date. */
  readonly coordinatorEpoch: number;
}

export async function describeProducers({ producers, shard: { log } }: Partition): Promise<ProducerDescription[]> {
  const described = Array.from(producers.entries(), ([producerId, producer]) => ({
    producerId,
    producerEpoch: producer.epoch,
    lastSequence: producer.batches.at(-1)?.lastSequence ?? -1,
    lastTimestamp: producer.batches.at(-1)?.maxTimestamp ?? Math.floor(producer.lastSeenMs),
    coordinatorEpoch: producer.coordinatorEpoch,
    transactionStartOffset: producer.open?.firstOffset ?? -1,
  }));
  await log.whenSafe(log.nextOffset);
  return described;
}

/** Aborts the producer's open transaction in this partition alone, behind its coordinator's back. */
export async function forceAbort(context: BrokerContext, partition: Partition, request: AbortRequest): Promise<void> {
  const { producerId, producerEpoch } = request;
  const producer = partition.producers.get(producerId);
  if (producer && producerEpoch !== producer.epoch) {
    throw invalid(
      'INVALID_PRODUCER_EPOCH',
      `producer ${producerId} is at epoch ${producer.epoch}, not ${producerEpoch}`,
    );
  }
  if (producer && request.coordinatorEpoch < producer.coordinatorEpoch) {
    const message = `the coordinator is at epoch ${producer.coordinatorEpoch}, not ${request.coordinatorEpoch}`;
    throw invalid('TRANSACTION_COORDINATOR_FENCED', message);
  }
  const { log } = partition.shard;
  if (!producer?.open) return log.whenSafe(log.nextOffset);
  // Both come from the partition: higher ones would make it ignore the real coordinator's later markers.
  const { coordinatorEpoch, endedNumber, open } = producer;
  const number = Math.max(open.number, endedNumber + 1);
  await markPartition(context, partition, { producerId, producerEpoch, verdict: 'abort', coordinatorEpoch, number });
}
