import { TRANSACTIONAL } from '#protocol/batch-header';
import { addOffsetsToTxnApi } from '#protocol/generated/add-offsets-to-txn';
import { addPartitionsToTxnApi } from '#protocol/generated/add-partitions-to-txn';
import { endTxnApi } from '#protocol/generated/end-txn';
import { initProducerIdApi } from '#protocol/generated/init-producer-id';
import { produceApi } from '#protocol/generated/produce';
import { txnOffsetCommitApi } from '#protocol/generated/txn-offset-commit';
import { buildBatch } from '#protocol/records';
import type { TransactionModel } from '../checker/transactions.ts';
import { type Client, type Place, REQUEST_TIMEOUT_MS } from './client.ts';

export const LEDGER = 'ledger';
const TRANSACTION_KEY = 1;
const FENCED = ['PRODUCER_FENCED', 'INVALID_PRODUCER_EPOCH'] as const;

/** One transactional producer. Each method repeats its request until it has a definite answer; false means fenced. */
export class Transactor {
  holder;
  /** How many of its requests may yet take effect, or may have. */
  doubts = 0;
  private sequences = new Map<Place, number>();
  private keys = 0;

  constructor(
    private readonly client: Client,
    readonly transactionalId: string,
    readonly protocol: 'older' | 'KIP-890',
    private readonly transactionTimeoutMs: number,
  ) {}

  /** The same producer as it is now, for requests that arrive late. */
  frozen(): Transactor {
    return Object.assign(Object.create(Transactor.prototype), this, { sequences: new Map(this.sequences) });
  }

  /** After the first time, it only bumps its own epoch. */
  async init(): Promise<boolean> {
    const { transactionalId, transactionTimeoutMs } = this;
    const request = { transactionalId, transactionTimeoutMs, ...this.holder };
    return this.adopt(await this.ask('InitProducerId', (connection) => connection.call(initProducerIdApi, request)));
  }

  async write(transaction: TransactionModel, place: Place): Promise<boolean> {
    const { client, holder, transactionalId } = this;
    if (this.protocol === 'older' && !(await this.addPartition(place))) return false;
    const baseSequence = this.sequences.get(place) ?? 0;
    const record = {
      timestamp: client.process.runtime.clock.nowMs(),
      key: Buffer.from(`${transaction.number} ${this.keys++}`),
      value: Buffer.from(String(transaction.number).padEnd(client.random.integer(1, 600))),
    };
    const producer = { id: holder.producerId, epoch: holder.producerEpoch, baseSequence };
    const records = buildBatch({ records: [record], producer, attributes: TRANSACTIONAL });
    const topicData = [{ name: LEDGER, partitionData: [{ index: place.index, records }] }];
    const request = { transactionalId, acks: -1, timeoutMs: REQUEST_TIMEOUT_MS, topicData };
    const send = async (connection) =>
      (await connection.call(produceApi, request, this.version(11)))?.responses[0].partitionResponses[0];
    const answer = await this.ask(`writing ${transaction.number} to ${place.index}`, send, () =>
      client.leaderOf(place),
    );
    if (!answer) return false;
    this.sequences.set(place, baseSequence + 1);
    transaction.places.push({ partition: place.index, offset: answer.baseOffset });
    return true;
  }

  /** Gives the group that is named after the id the transaction's number as its offset. */
  async commitOffset(transaction: TransactionModel): Promise<boolean> {
    const groupId = `group of ${this.transactionalId}`;
    const topics = [{ name: LEDGER, partitions: [{ partitionIndex: 0, committedOffset: transaction.number }] }];
    const request = { ...this.holder, groupId, topics };
    const add = (connection) => connection.call(addOffsetsToTxnApi, request);
    if (this.protocol === 'older' && !(await this.ask('AddOffsetsToTxn', add))) return false;
    transaction.hasOffset = true;
    const send = async (connection) =>
      (await connection.call(txnOffsetCommitApi, request, this.version(4)))?.topics[0].partitions[0];
    return (await this.ask('TxnOffsetCommit', send, () => this.client.coordinatorOf(groupId))) !== undefined;
  }

  async end(transaction: TransactionModel, committed: boolean): Promise<boolean> {
    const { doubts } = this;
    transaction.mayCommit = committed;
    const send = (connection) => connection.call(endTxnApi, { ...this.holder, committed }, this.version(4));
    const answer = await this.ask(`ending ${transaction.number}`, send);
    if (answer && committed) transaction.saw('committed', 'its commit was acknowledged');
    else if (!answer && this.doubts === doubts) transaction.saw('aborted', 'its end was refused');
    return this.protocol === 'older' ? answer !== undefined : this.adopt(answer);
  }

  private async addPartition({ index }: Place): Promise<boolean> {
    const request = {
      v3AndBelowTransactionalId: this.transactionalId,
      v3AndBelowProducerId: this.holder.producerId,
      v3AndBelowProducerEpoch: this.holder.producerEpoch,
      v3AndBelowTopics: [{ name: LEDGER, partitions: [index] }],
    };
    const send = async (connection) => {
      const answer = await connection.call(addPartitionsToTxnApi, request, 3);
      return answer && { errorCode: answer.resultsByTopicV3AndBelow[0].resultsByPartition[0].partitionErrorCode };
    };
    return (await this.ask('AddPartitionsToTxn', send)) !== undefined;
  }

  /** KIP-890 is always the version after the older protocol's last. */
  private version(older: number): number {
    return this.protocol === 'older' ? older : older + 1;
  }

  private adopt(answer): boolean {
    if (!answer) return false;
    const { producerId, producerEpoch } = answer;
    this.holder = { transactionalId: this.transactionalId, producerId, producerEpoch };
    this.sequences = new Map();
    return true;
  }

  private async ask(
    what: string,
    send,
    route = () => this.client.coordinatorOf(this.transactionalId, TRANSACTION_KEY),
  ) {
    const { client } = this;
    for (; ; await client.backOff()) {
      const connection = await route();
      if (!connection) continue;
      const answer = await send(connection);
      const outcome = client.outcome(
        `${what} as ${this.transactionalId}/${this.holder?.producerEpoch}`,
        answer,
        'CONCURRENT_TRANSACTIONS',
        ...FENCED,
      );
      if (outcome === 'NONE') return answer;
      if (FENCED.includes(outcome)) return undefined;
      this.doubts++;
    }
  }
}
