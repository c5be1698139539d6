/** Appends records to one of the source's partitions, each once, and checks the offsets that they get. */
import { refusal } from '#cli/settings/values';
import { codecById } from '#protocol/compression/payload';
import { initProducerIdApi } from '#protocol/generated/init-producer-id';
import { produceApi } from '#protocol/generated/produce';
import { buildBatch } from '#protocol/records';
import type { CodedRecord } from '../records.ts';
import { patiently } from '../sides.ts';
import { checkCode } from './connection.ts';
import { type Source, type SourcePartition, leaderOf, nameOf } from './source.ts';

const PRODUCE_TIMEOUT_MS = 20_000;
const ALL_REPLICAS = -1;
/** Above what a record takes in a batch beside its fields. */
const RECORD_OVERHEAD_BYTES = 32;
const MAX_SEQUENCE = 0x7fffffff;

function sizeOf({ key, value, headers }: CodedRecord): number {
  const fieldBytes = RECORD_OVERHEAD_BYTES + (key?.length ?? 0) + (value?.length ?? 0);
  return headers.reduce(
    (total, each) => total + 10 + Buffer.byteLength(each.key) + (each.value?.length ?? 0),
    fieldBytes,
  );
}

export class PartitionWriter {
  private held: CodedRecord[] = [];
  private heldBytes = 0;
  private producer: { id: number; epoch: number; baseSequence: number } | undefined;
  private led: SourcePartition | undefined;

  constructor(
    private readonly source: Source,
    private readonly partition: SourcePartition,
    /** Where the partition ends. */
    private endOffset: number,
    private readonly batchBytes: number,
  ) {
    this.led = partition;
  }

  /** A record keeps its codec, since one that fitted a batch when compressed may not otherwise. */
  async add(record: CodedRecord): Promise<void> {
    const sizeBytes = sizeOf(record);
    if (this.heldBytes + sizeBytes > this.batchBytes || record.codec !== this.held[0]?.codec) await this.flush();
    this.held.push(record);
    this.heldBytes += sizeBytes;
  }

  async flush(): Promise<void> {
    const { held } = this;
    if (held.length === 0) return;
    const producer = (this.producer ??= await patiently(() => this.newProducer()));
    const records = held.map(({ timestamp, key, value, headers }) => ({ timestamp, key, value, headers }));
    const batch = buildBatch({ records, producer, compression: codecById(held[0]!.codec) });
    const baseOffset = await patiently(() => this.send(batch));
    if (baseOffset !== this.endOffset) {
      const problem = `a batch went to offset ${baseOffset}, not ${this.endOffset}`;
      throw refusal(`something else writes to ${nameOf(this.partition)} on Kafka: ${problem}`);
    }
    this.endOffset += held.length;
    producer.baseSequence = (producer.baseSequence + held.length) & MAX_SEQUENCE;
    [this.held, this.heldBytes] = [[], 0];
  }

  private async newProducer(): Promise<{ id: number; epoch: number; baseSequence: number }> {
    const answer = await this.source.callAny(initProducerIdApi, [0, 4], { transactionalId: null });
    checkCode(answer, 'give a producer id');
    return { id: answer.producerId, epoch: answer.producerEpoch, baseSequence: 0 };
  }

  private async send(batch: Buffer): Promise<number> {
    const { source } = this;
    const { topic, partition, topicId } = this.partition;
    const led = this.led ?? (await source.layout([topic])).topics.get(topic)?.partitions[partition];
    if (led?.topicId !== topicId) throw refusal(`${topic} was deleted on Kafka`);
    this.led = undefined;
    const topicData = [{ name: topic, partitionData: [{ index: partition, records: batch }] }];
    const request = { acks: ALL_REPLICAS, timeoutMs: PRODUCE_TIMEOUT_MS, topicData };
    const answer = (await source.call(leaderOf(led), produceApi, [3, 9], request)).responses[0]!.partitionResponses[0]!;
    checkCode(answer, `take records for ${nameOf(led)}`);
    this.led = led;
    return answer.baseOffset;
  }
}
