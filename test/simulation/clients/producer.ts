import { initProducerIdApi } from '#protocol/generated/init-producer-id';
import { produceApi } from '#protocol/generated/produce';
import { buildBatch } from '#protocol/records';
import { MAX_RECORDS_IN_BATCH, type PartitionModel, type SentBatch, valueFor } from '../checker/partition.ts';
import { check } from '../checker/violation.ts';
import { type Client, REQUEST_TIMEOUT_MS } from './client.ts';
import type { Connection } from './connection.ts';

export const MAX_IN_FLIGHT = 5;

/** An idempotent producer on one partition. It pipelines, and retries until each batch is acknowledged. */
export class Producer {
  private epoch = 0;
  private sequence = 0;
  /** The oldest era among the brokers that this epoch's batches went to. */
  private era = Infinity;

  private constructor(
    private readonly client: Client,
    private readonly partition: PartitionModel,
    private readonly id: number,
  ) {}

  static async start(client: Client, partition: PartitionModel): Promise<Producer> {
    const id = await client.retry(async () => {
      const answer = await (await client.anyBroker())?.call(initProducerIdApi, { transactionalId: null });
      return client.outcome('InitProducerId', answer) === 'NONE' ? answer!.producerId : undefined;
    });
    client.history.sawProducerId(id);
    return new Producer(client, partition, id);
  }

  /** Sends one batch for each size, at most `MAX_IN_FLIGHT`. It gives up only on a deleted topic or an accepted loss. */
  async send(valueSizes: readonly number[]): Promise<SentBatch[]> {
    const { client, partition } = this;
    const batches = valueSizes.map((sizeBytes) => this.build(sizeBytes));
    for (let pending = batches; partition.topic.state === 'live'; await client.backOff()) {
      const connection = await client.leaderOf(partition);
      if (!connection) continue;
      this.era = Math.min(this.era, connection.witness.era);
      const attempts = [];
      for (const batch of pending) {
        attempts.push(this.attempt(connection, batch));
        if (client.random.chance(0.3)) await client.sleep(client.random.latency([0, 10]));
      }
      const outcomes = await Promise.all(attempts);
      if (outcomes[outcomes.findIndex((outcome) => outcome !== 'NONE')] === 'OUT_OF_ORDER_SEQUENCE_NUMBER') {
        const problem = `${partition.name}: producer ${this.id} is refused as out of order, so a batch was lost or overtaken`;
        check(this.era < client.history.era, problem);
        this.bumpEpoch();
        break;
      }
      pending = pending.filter((_, index) => outcomes[index] !== 'NONE');
      if (pending.length === 0) break;
      client.history.count('batches sent again', pending.length);
    }
    return batches;
  }

  /** What stock clients do when the broker has lost their sequence (KIP-360). */
  private bumpEpoch(): void {
    this.epoch++;
    this.sequence = 0;
    this.era = Infinity;
  }

  private build(sizeBytes: number): SentBatch {
    const { history, random, process } = this.client;
    const { id, epoch, sequence: baseSequence, partition } = this;
    const number = history.batches.length;
    const timestamp = process.runtime.clock.nowMs();
    const recordCount = random.integer(1, MAX_RECORDS_IN_BATCH);
    const records = Array(recordCount).fill({ timestamp, value: valueFor(number, Math.ceil(sizeBytes / recordCount)) });
    const bytes = buildBatch({ records, producer: { id, epoch, baseSequence } });
    this.sequence += recordCount;
    const firstSentMs = history.world.elapsedMs;
    return (history.batches[number] = {
      number,
      partition,
      producerId: id,
      bytes,
      recordCount,
      timestamp,
      firstSentMs,
    });
  }

  private async attempt(connection: Connection, batch: SentBatch) {
    const { client, partition } = this;
    const topicData = [
      { topicId: partition.topic.id, partitionData: [{ index: partition.index, records: batch.bytes }] },
    ];
    client.history.count('produce requests');
    const response = await connection.call(produceApi, { acks: -1, timeoutMs: REQUEST_TIMEOUT_MS, topicData });
    const answer = response?.responses[0].partitionResponses[0];
    const what = `producing batch ${batch.number} as ${this.id} to ${partition.name} at ${answer?.baseOffset}`;
    const outcome = client.outcome(what, answer, 'OUT_OF_ORDER_SEQUENCE_NUMBER');
    if (outcome === 'NONE') {
      partition.saw(batch, answer!.baseOffset, connection.witness);
      client.history.count('batches acknowledged');
    }
    return outcome;
  }
}
