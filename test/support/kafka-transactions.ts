/** The transaction requests, over a KafkaWire. */
import { expect } from 'vitest';
import { endOffsetOf, TRANSACTIONAL } from '#protocol/batch-header';
import { ErrorCode } from '#protocol/generated/error-codes';
import { batchesIn, committedRecordsIn } from './fetched-records.ts';
import { batchOf, fetchPartition, produceRequest, retry } from './kafka-requests.ts';
import { uniqueName } from './kafka-target.ts';

export const READ_COMMITTED = { isolationLevel: 1 };
/** The newest versions of each protocol. In the older one, the producer adds partitions and groups itself. */
export const PROTOCOLS = {
  older: { Produce: 11, TxnOffsetCommit: 4, EndTxn: 4 },
  'KIP-890': { Produce: 12, TxnOffsetCommit: 5, EndTxn: 5 },
};

const PASSING = /COORDINATOR|CONCURRENT_TRANSACTIONS|NOT_ENOUGH_REPLICAS/;

/** Repeats a request while its answer says "not yet", as every client does. */
function patiently(request) {
  return retry(async () => {
    const answer = await request();
    expect(answer.error).not.toMatch(PASSING);
    return answer;
  });
}

/** A transactional producer. Each method is one kind of request, and returns its answer. */
export class TransactionalProducer {
  producerId = -1;
  producerEpoch = -1;
  sequences = new Map<string, number>();

  constructor(
    public wire,
    readonly versions = PROTOCOLS['KIP-890'],
    readonly transactionalId = uniqueName(),
  ) {}

  get holder() {
    return { transactionalId: this.transactionalId, producerId: this.producerId, producerEpoch: this.producerEpoch };
  }

  /** A producer that stays as this one is now. Its requests stand for those that the network has delayed. */
  frozen() {
    return Object.assign(new TransactionalProducer(this.wire), this, { sequences: new Map(this.sequences) });
  }

  async init(fields = {}) {
    const { transactionalId } = this;
    const answer = await patiently(async () => {
      await this.wire.call('FindCoordinator', { keyType: 1, coordinatorKeys: [transactionalId] });
      return this.call('InitProducerId', { transactionalId, transactionTimeoutMs: 600_000, ...fields });
    });
    return this.adopt(answer);
  }

  /** As `init`, which must succeed. */
  async start(fields?) {
    expect(await this.init(fields)).toMatchObject({ error: 'NONE' });
    return this;
  }

  async addPartitions(topic, partitions = [0]) {
    const request = {
      v3AndBelowTransactionalId: this.transactionalId,
      v3AndBelowProducerId: this.producerId,
      v3AndBelowProducerEpoch: this.producerEpoch,
      v3AndBelowTopics: [{ name: topic.name, partitions }],
    };
    return patiently(async () => {
      const answer = await this.wire.call('AddPartitionsToTxn', request, this.versions.AddPartitionsToTxn ?? 3);
      const errors = answer.resultsByTopicV3AndBelow[0].resultsByPartition
        .sort((a, b) => a.partitionIndex - b.partitionIndex)
        .map(({ partitionErrorCode }) => Object.keys(ErrorCode).find((name) => ErrorCode[name] === partitionErrorCode));
      return { error: errors[0], errors };
    });
  }

  async produce(topic, values: string[], { partition = 0, attributes = TRANSACTIONAL, ...fields } = {}) {
    const key = `${topic.name} ${partition}`;
    const baseSequence = this.sequences.get(key) ?? 0;
    const producer = { id: this.producerId, epoch: this.producerEpoch, baseSequence };
    const request = produceRequest(topic, batchOf(values, { producer, attributes, ...fields }), { partition });
    const answer = await patiently(async () => {
      const { responses } = await this.call('Produce', { ...request, transactionalId: this.transactionalId });
      return responses[0].partitionResponses[0];
    });
    if (answer.error === 'NONE') this.sequences.set(key, baseSequence + values.length);
    return answer;
  }

  /** Writes to the transaction as the protocol asks, which must succeed. */
  async send(topic, values: string[], { partition = 0, ...fields } = {}) {
    if (this.versions.Produce < 12) expect((await this.addPartitions(topic, [partition])).error).toBe('NONE');
    const answer = await this.produce(topic, values, { partition, ...fields });
    expect(answer).toMatchObject({ error: 'NONE' });
    return answer;
  }

  addGroup(groupId) {
    return patiently(() => this.call('AddOffsetsToTxn', { ...this.holder, groupId }));
  }

  commitOffset(groupId, topic, committedOffset: number, member = {}) {
    const topics = [{ ...topic, partitions: [{ partitionIndex: 0, committedOffset, committedMetadata: 'note' }] }];
    const request = { ...this.holder, groupId, topics, generationIdOrMemberEpoch: member.generationId, ...member };
    return patiently(async () => (await this.call('TxnOffsetCommit', request)).topics[0].partitions[0]);
  }

  /** Gives the transaction an offset as the protocol asks. Returns the error's name. */
  async sendOffset(groupId, topic, committedOffset: number, member?) {
    if (this.versions.TxnOffsetCommit < 5) expect((await this.addGroup(groupId)).error).toBe('NONE');
    return (await this.commitOffset(groupId, topic, committedOffset, member)).error;
  }

  /** Returns the error's name. */
  async end(verdict: 'commit' | 'abort') {
    const answer = await patiently(() => this.call('EndTxn', { ...this.holder, committed: verdict === 'commit' }));
    return this.adopt(answer).error;
  }

  async describe() {
    const request = { transactionalIds: [this.transactionalId] };
    return patiently(async () => (await this.wire.call('DescribeTransactions', request)).transactionStates[0]);
  }

  /** Ends the transaction, which must succeed, and waits until its markers are written. */
  async finish(verdict: 'commit' | 'abort') {
    expect(await this.end(verdict)).toBe('NONE');
    await retry(async () => expect((await this.describe()).transactionState).toMatch(/^Complete/));
  }

  private adopt(answer) {
    const { error, producerId, producerEpoch } = answer;
    if (error === 'NONE' && producerId >= 0) Object.assign(this, { producerId, producerEpoch, sequences: new Map() });
    return answer;
  }

  private call(name, request) {
    return this.wire.call(name, request, this.versions[name]);
  }
}

/** Reads up to the last stable offset. */
export async function committedValues(wire, topic, wanted = {}) {
  const fetched = await fetchPartition(wire, topic, wanted, READ_COMMITTED);
  expect(fetched).toMatchObject({ error: 'NONE' });
  const values = committedRecordsIn(fetched).map(({ value }) => String(value));
  const fetchOffset = fetched.records.length > 0 ? endOffsetOf(batchesIn(fetched.records).at(-1)) : Infinity;
  if (fetchOffset >= fetched.lastStableOffset) return values;
  return [...values, ...(await committedValues(wire, topic, { ...wanted, fetchOffset }))];
}

export async function describeProducers(wire, topic, partition = 0) {
  const topics = [{ name: topic.name, partitionIndexes: [partition] }];
  return (await wire.call('DescribeProducers', { topics })).topics[0].partitions[0];
}

/** As `kafka-transactions abort` does. Returns the error's name. */
export async function forceAbort(wire, topic, producer, version?) {
  const markers = [{ transactionResult: false, topics: [{ name: topic.name, partitionIndexes: [0] }], ...producer }];
  return (await wire.call('WriteTxnMarkers', { markers }, version)).markers[0].topics[0].partitions[0].error;
}
