/**
 * Producers that commit, abort, walk away, fence each other and send late writes, and a reader of committed records.
 * No aborted record is read, no transaction is torn or left hanging, and a producer without a rival is never fenced.
 */
import { endOffsetOf } from '#protocol/batch-header';
import { fetchApi } from '#protocol/generated/fetch';
import { offsetFetchApi } from '#protocol/generated/offset-fetch';
import { batchesIn, committedRecordsIn } from '../../support/fetched-records.ts';
import { mustProgress } from '../audit.ts';
import { TransactionHistory } from '../checker/transactions.ts';
import { check } from '../checker/violation.ts';
import { Admin } from '../clients/admin.ts';
import { Client, type Place } from '../clients/client.ts';
import { LEDGER, Transactor } from '../clients/transactor.ts';
import type { Fleet } from '../fleet.ts';
import type { Workload } from '../workload.ts';
import type { Activity, ActivityKind } from './activity.ts';

const PARTITIONS = 3;
const [SOLE, CONTESTED] = ['sole', 'contested'];
const PROTOCOLS = ['older', 'KIP-890'] as const;
const LONGEST_TIMEOUT_MS = 900_000;
/** Every key is unique, so compaction may take only aborted records and markers. */
const COMPACTED = {
  'cleanup.policy': 'compact',
  'segment.ms': 500,
  'delete.retention.ms': 500,
  'min.cleanable.dirty.ratio': 0,
};

class TransactionActivity implements Activity {
  private readonly history = new TransactionHistory();
  private places: Place[] = [];

  constructor(
    private readonly fleet: Fleet,
    private readonly workload: Workload,
  ) {}

  start(): void {
    const { workload } = this;
    const [sole, reader, ...rivals] = ['sole', 'ledger-reader', 'rival1', 'rival2'].map((name) =>
      workload.newClient(name),
    );
    const configs = {
      'weir.durability': sole.random.pick([undefined, 'wal', 'object']),
      ...(sole.random.chance(0.5) && COMPACTED),
    };
    const creating = new Admin(sole).createOwnTopic(LEDGER, PARTITIONS, configs).then((id) => {
      this.places = Array.from({ length: PARTITIONS }, (_, index) => ({ topic: { id }, index }));
    });
    workload.spawn(creating.then(() => this.workAlone(sole)));
    for (const rival of rivals) workload.loop(rival, () => creating.then(() => this.contest(rival)));
    workload.loop(reader, () => creating.then(() => this.browse(reader)));
  }

  async audit(): Promise<void> {
    const client = new Client(this.fleet, 'ledger-auditor');
    for (const place of this.places) {
      await mustProgress(
        this.fleet,
        `reading ${LEDGER}-${place.index} past its transactions`,
        this.readAll(client, place),
      );
    }
    for (const id of [SOLE, CONTESTED]) {
      const offset = await mustProgress(
        this.fleet,
        `a stable offset for ${id}`,
        client.retry(() => this.stableOffset(client, id)),
      );
      const expected = this.history.finalOffset(id);
      check(offset === expected, `the group of ${id} is at transaction ${offset}, and its records at ${expected}`);
    }
    client.process.crash();
  }

  private async workAlone(client: Client): Promise<void> {
    const producer = new Transactor(client, SOLE, client.random.pick(PROTOCOLS), LONGEST_TIMEOUT_MS);
    await producer.init();
    // A first request that went unanswered is a rival, should it still arrive.
    const mayBeFenced = producer.doubts > 0;
    while (!this.workload.stopping) {
      if (!(await this.transact(client, producer))) return check(mayBeFenced, 'a producer without a rival was fenced');
      await this.workload.rest(client);
    }
  }

  private async contest(client: Client): Promise<void> {
    const { random } = client;
    const producer = new Transactor(client, CONTESTED, random.pick(PROTOCOLS), random.pick([300, 2000, 8000]));
    await producer.init();
    for (let left = random.integer(1, 5); left > 0 && !this.workload.stopping; left--) {
      if (await this.transact(client, producer)) continue;
      client.history.count('fenced producers');
      return this.workload.rest(client);
    }
    if (random.chance(0.5) && (await producer.write(this.history.begin(CONTESTED), random.pick(this.places)))) {
      client.history.count('transactions abandoned');
    }
    await client.sleep(random.latency([100, 5000]));
  }

  /** Resolves to false once the producer has been fenced. */
  private async transact(client: Client, producer: Transactor): Promise<boolean> {
    const { random } = client;
    const { doubts } = producer;
    const transaction = this.history.begin(producer.transactionalId);
    for (let left = random.integer(1, 4); left > 0; left--) {
      if (!(await producer.write(transaction, random.pick(this.places)))) return false;
      if (random.chance(0.3)) await client.sleep(random.latency([1, 1000]));
    }
    if (random.chance(0.6) && !(await producer.commitOffset(transaction))) return false;
    if (random.chance(0.3)) await client.sleep(random.latency([1, 1000]));
    const commits = random.chance(0.7);
    const late = producer.frozen();
    if (producer.protocol === 'KIP-890' && !commits && random.chance(0.5)) {
      // These race the abort, and the next transaction.
      this.workload.spawn(
        client.sleep(random.latency([0, 50])).then(async () => {
          await Promise.all([late.write(transaction, random.pick(this.places)), late.commitOffset(transaction)]);
          client.history.count('writes that raced an abort');
        }),
      );
    }
    if (!(await producer.end(transaction, commits))) return false;
    client.history.count(commits ? 'transactions committed' : 'transactions aborted');
    // In the older protocol, only a new epoch keeps a request that is still on its way out of the next transaction.
    return producer.protocol === 'older' && producer.doubts > doubts ? producer.init() : true;
  }

  private async browse(client: Client): Promise<void> {
    const { random } = client;
    const place = random.pick(this.places);
    const known = this.history.all.flatMap(({ places }) => places).filter(({ partition }) => partition === place.index);
    let offset = known.length > 0 ? random.pick(known.slice(random.pick([0, -2]))).offset : 0;
    for (let left = random.integer(1, 6); left > 0; left--) {
      const read = await this.read(client, place, offset, random.pick([1, 2000, 50_000]));
      if (!read) return client.backOff();
      offset = read.nextOffset;
      if (random.chance(0.5)) await this.stableOffset(client, random.pick([SOLE, CONTESTED]));
    }
  }

  private async readAll(client: Client, place: Place): Promise<void> {
    const offsets = this.history.all.flatMap(({ places }) =>
      places.flatMap((at) => (at.partition === place.index ? at.offset : [])),
    );
    for (let offset = 0; ;) {
      const { nextOffset, endOffset } = await client.retry(() => this.read(client, place, offset, 50_000));
      check(
        offsets.every((each) => each < endOffset),
        `${LEDGER}-${place.index} has lost its end, and is at ${endOffset}`,
      );
      if ((offset = nextOffset) === endOffset) return;
    }
  }

  private async read(client: Client, place: Place, fetchOffset: number, partitionMaxBytes: number) {
    const connection = await client.leaderOf(place);
    const wanted = {
      partition: place.index,
      fetchOffset,
      partitionMaxBytes,
      currentLeaderEpoch: client.leaderEpochs.get(place),
    };
    const topics = [{ topicId: place.topic.id, partitions: [wanted] }];
    const request = { topics, isolationLevel: 1, maxWaitMs: 500, minBytes: 1, maxBytes: 1 << 20 };
    const answer = (await connection?.call(fetchApi, request))?.responses[0].partitions[0];
    const outdated = connection?.witness.mayBeStale ? (['OFFSET_OUT_OF_RANGE'] as const) : [];
    if (client.outcome(`reading ${LEDGER}-${place.index} at ${fetchOffset}`, answer, ...outdated) !== 'NONE')
      return undefined;
    const nextOffset = answer.records.length > 0 ? endOffsetOf(batchesIn(answer.records).at(-1)) : fetchOffset;
    const { lastStableOffset, highWatermark } = answer;
    check(
      lastStableOffset <= highWatermark && (nextOffset === fetchOffset || nextOffset <= lastStableOffset),
      `a read ends at ${nextOffset}, with the stable offset at ${lastStableOffset} of ${highWatermark}`,
    );
    this.history.read(
      place.index,
      fetchOffset,
      nextOffset,
      committedRecordsIn(answer).filter(({ offset }) => offset >= fetchOffset),
    );
    client.history.count('aborted ranges read', answer.abortedTransactions.length);
    return { nextOffset, endOffset: highWatermark };
  }

  private async stableOffset(client: Client, transactionalId: string): Promise<number | undefined> {
    const groupId = `group of ${transactionalId}`;
    const known = this.history.finalOffset(transactionalId);
    const connection = await client.coordinatorOf(groupId);
    const request = { groupId, topics: [{ name: LEDGER, partitionIndexes: [0] }], requireStable: true };
    const response = await connection?.call(offsetFetchApi, request);
    const answer = response?.errorCode === 0 ? response.topics[0].partitions[0] : response;
    if (client.outcome(`reading the offset of ${groupId}`, answer, 'UNSTABLE_OFFSET_COMMIT') !== 'NONE')
      return undefined;
    const { committedOffset } = answer;
    check(
      committedOffset >= known || connection.witness.mayBeStale,
      `${groupId} is stable at ${committedOffset}, after ${known} committed`,
    );
    this.history.all[committedOffset]?.saw('committed', 'its offset was read');
    return committedOffset;
  }
}

export const transactions: ActivityKind = {
  mustHappen: [
    ...['transactions committed', 'transactions aborted', 'transactions abandoned', 'writes that raced an abort'],
    ...['fenced producers', 'aborted ranges read', 'UNSTABLE_OFFSET_COMMIT'],
  ],
  create: (fleet, workload) => new TransactionActivity(fleet, workload),
};
