/**
 * A publisher, and share consumers that accept, release, reject and abandon jobs. In half the runs subscriptions have no
 * memory to spare, so scheduled jobs are parked.
 */
import type { Broker } from '#broker/create-broker';
import { ACKNOWLEDGE } from '#broker/share/types';
import { batchSizeBytes, hasValidCrc } from '#protocol/batch-header';
import { incrementalAlterConfigsApi } from '#protocol/generated/incremental-alter-configs';
import { shareFetchApi } from '#protocol/generated/share-fetch';
import { shareGroupHeartbeatApi } from '#protocol/generated/share-group-heartbeat';
import { buildBatch, readRecords } from '#protocol/records';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { mustProgress } from '../audit.ts';
import { MAX_SKEW_MS } from '../checker/partition.ts';
import { check } from '../checker/violation.ts';
import { Admin } from '../clients/admin.ts';
import { Client, REQUEST_TIMEOUT_MS as timeoutMs } from '../clients/client.ts';
import type { Connection } from '../clients/connection.ts';
import type { Fleet } from '../fleet.ts';
import type { Workload } from '../workload.ts';
import type { Activity, ActivityKind } from './activity.ts';

const NAME = 'shared-jobs';
const GROUP_RESOURCE = 32;
const { accept, release, reject } = ACKNOWLEDGE;
const SESSION_ERRORS = ['SHARE_SESSION_NOT_FOUND', 'INVALID_SHARE_SESSION_EPOCH'] as const;

interface Job {
  readonly dueMs: number;
  id?: string;
  readonly deliveryCounts: Set<number>;
  mayBeFinished?: boolean;
  /** When a consumer was first told that it is finished. */
  finishedAtMs?: number;
}

/** One consumer's session on one partition. */
interface Session {
  readonly partition: number;
  connection?: Connection;
  epoch: number;
  /** What its next request acknowledges. */
  verdicts: { offset: number; job: Job; type: number }[];
}

class ShareActivity implements Activity {
  private readonly partitions: number;
  private topicId: string;
  /** By value, which no two share. */
  private readonly sent = new Map<string, Job>();
  /** By id: those whose publishing was acknowledged, or that were delivered. */
  private readonly stored = new Map<string, Job>();
  private audits = 0;

  constructor(
    private readonly fleet: Fleet,
    private readonly workload: Workload,
  ) {
    const { random } = fleet.world;
    this.partitions = random.integer(1, 2);
    if (random.chance(0.5)) fleet.settings.tuning.queueMemoryBytes = 1;
  }

  start(): void {
    const { workload } = this;
    const publisher = workload.newClient('publisher');
    const consumers = ['sharer1', 'sharer2'].map((name) => workload.newClient(name));
    const run = async (): Promise<void> => {
      await this.setUp(publisher);
      workload.loop(publisher, () => this.publish(publisher));
      for (const client of consumers) {
        const sessions = this.newSessions();
        workload.loop(client, () => this.work(client, client.random.pick(sessions)));
      }
    };
    workload.spawn(run());
  }

  async audit(): Promise<void> {
    const client = new Client(this.fleet, `share-auditor${++this.audits}`);
    await mustProgress(this.fleet, 'emptying the share group', this.empty(client));
    for (const [id, job] of this.stored) check(job.mayBeFinished, `the share group finished ${id} unasked`);
    client.process.crash();
  }

  private newSessions(): Session[] {
    return Array.from({ length: this.partitions }, (_, partition) => ({ partition, epoch: 0, verdicts: [] }));
  }

  private async setUp(client: Client): Promise<void> {
    this.topicId = await new Admin(client).createOwnTopic(NAME, this.partitions);
    const configs = Object.entries({
      'share.auto.offset.reset': 'earliest',
      'share.record.lock.duration.ms': '1000',
      'share.delivery.count.limit': '32767',
    }).map(([name, value]) => ({ name, value, configOperation: 0 }));
    await client.retry(async () => {
      const resources = [{ resourceType: GROUP_RESOURCE, resourceName: NAME, configs }];
      const answer = await (await client.anyBroker())?.call(incrementalAlterConfigsApi, { resources });
      return client.outcome('configuring the share group', answer?.responses[0]) === 'NONE' || undefined;
    });
    await client.retry(async () => {
      const request = { groupId: NAME, memberId: client.name, memberEpoch: 0, subscribedTopicNames: [NAME] };
      const answer = await (await client.coordinatorOf(NAME))?.call(shareGroupHeartbeatApi, request);
      if (client.outcome('joining the share group', answer) !== 'NONE') return undefined;
      return answer.assignment?.topicPartitions.length > 0 || undefined;
    });
  }

  private leaderOf(client: Client, index: number): Promise<Connection | undefined> {
    return client.leaderOf({ topic: { id: this.topicId }, index });
  }

  private note(id: string, job: Job | undefined): Job {
    check(job && (job.id ??= id) === id && (this.stored.get(id) ?? job) === job, `${id} has another job's value`);
    this.stored.set(id, job);
    return job;
  }

  /** Tries once, so a job is in the log at most once. */
  private async publish(client: Client): Promise<void> {
    const { random } = client;
    const timestamp = Math.floor(client.process.runtime.clock.nowMs());
    const partition = random.integer(0, this.partitions - 1);
    const isScheduled = random.chance(0.3);
    const records = Array.from({ length: random.pick([1, 4, 20]) }, () => {
      const [value, dueMs] = [`job ${this.sent.size}`, isScheduled ? timestamp + random.integer(1, 4000) : 0];
      this.sent.set(value, { dueMs, deliveryCounts: new Set() });
      const headers = dueMs ? [{ key: 'weir-deliver-at', value: Buffer.from(String(dueMs)) }] : [];
      return { timestamp, value: Buffer.from(value), headers };
    });
    const writes = [{ topic: NAME, partition, batch: buildBatch({ records }) }];
    const leader = await this.leaderOf(client, partition);
    const produce = ({ topics }: Broker) => topics.produce(PRINCIPAL, { writes, timeoutMs, answerWhen: 'safe' });
    const baseOffset = leader && (await client.invoke(leader, produce))?.[0]?.baseOffset;
    if (baseOffset === undefined) return client.backOff();
    for (const [at, { value }] of records.entries()) {
      this.note(`${partition}-${baseOffset + at}`, this.sent.get(String(value)));
    }
    if (leader.witness.process.runtime.metrics.value('weir_queue_parked_records') > 0) {
      client.history.count('publishes with jobs parked');
    }
    await this.workload.rest(client);
  }

  private async work(client: Client, session: Session): Promise<void> {
    const { random } = client;
    const limits = {
      maxRecords: random.pick([1, 8, 100]),
      maxBytes: random.pick([1, 300, 50_000]),
      maxWaitMs: random.pick([0, 500]),
      shareAcquireMode: random.integer(0, 1),
    };
    const types = random.chance(0.7) ? [accept] : [accept, accept, release, reject, undefined];
    await this.fetch(client, session, limits, () => random.pick(types));
    await client.sleep(random.latency([1, 300]) + (random.chance(0.03) ? 1000 : 0));
  }

  /** Sends the session's verdicts, and has `judge` give the next ones. Undefined abandons a job. */
  private async fetch(client: Client, session: Session, limits: object, judge: () => number | undefined) {
    const { history } = client;
    const connection = await this.leaderOf(client, session.partition);
    if (connection !== session.connection) Object.assign(session, { connection, epoch: 0 });
    const verdicts = session.verdicts.splice(0).filter(() => session.epoch > 0);
    for (const { job, type } of verdicts) job.mayBeFinished ||= type !== release;
    const acknowledgementBatches = [];
    for (const { offset, type } of verdicts) {
      const last = acknowledgementBatches.at(-1);
      if (last?.lastOffset === offset - 1) last.lastOffset = last.firstOffset + last.acknowledgeTypes.push(type) - 1;
      else acknowledgementBatches.push({ firstOffset: offset, lastOffset: offset, acknowledgeTypes: [type] });
    }
    const sentAtMs = history.world.elapsedMs;
    const answer = await connection?.call(shareFetchApi, {
      ...{ groupId: NAME, memberId: `${client.name}-${session.partition}`, shareSessionEpoch: session.epoch++ },
      ...{ minBytes: 1, batchSize: 8, ...limits },
      topics: [{ topicId: this.topicId, partitions: [{ partitionIndex: session.partition, acknowledgementBatches }] }],
    });
    const part = answer?.responses[0]?.partitions[0];
    if (client.outcome('a share fetch', answer, ...SESSION_ERRORS) !== 'NONE') {
      session.epoch = 0;
      return client.backOff();
    }
    const confirmation = { errorCode: part.acknowledgeErrorCode };
    if (verdicts.length > 0 && client.outcome('acknowledging', confirmation, 'INVALID_RECORD_STATE') === 'NONE') {
      for (const { job, type } of verdicts) if (type !== release) job.finishedAtMs ??= history.world.elapsedMs;
      history.count('shared jobs acknowledged', verdicts.length);
    }
    if (client.outcome('acquiring', part) !== 'NONE') return client.backOff();
    for (const { offset, job } of this.acquired(client, part, sentAtMs)) {
      const type = judge();
      if (type !== undefined) session.verdicts.push({ offset, job, type });
    }
  }

  private *acquired({ history, process }: Client, { partitionIndex, records, acquiredRecords }, sentAtMs: number) {
    const values = new Map<number, string>();
    for (let at = 0; at < (records?.length ?? 0); at += batchSizeBytes(records, at)) {
      const batch = records.subarray(at, at + batchSizeBytes(records, at));
      check(hasValidCrc(batch), 'a share fetch brought a damaged batch');
      for (const { offset, value } of readRecords(batch)) values.set(offset, String(value));
    }
    const latestMs = process.runtime.clock.nowMs() + (history.counts['fault: clock jump'] ? 2 * MAX_SKEW_MS : 0);
    for (const { firstOffset, lastOffset, deliveryCount } of acquiredRecords) {
      for (let offset = firstOffset; offset <= lastOffset; offset++) {
        const job = this.note(`${partitionIndex}-${offset}`, this.sent.get(values.get(offset)));
        const what = `the share group delivered ${job.id} (count ${deliveryCount})`;
        check(job.dueMs <= latestMs, `${what} before its time`);
        check(!job.deliveryCounts.has(deliveryCount), `${what} twice`);
        check(!(job.finishedAtMs < sentAtMs), `${what} although it was finished`);
        job.deliveryCounts.add(deliveryCount);
        history.count(deliveryCount > 1 ? 'shared jobs delivered again' : 'shared jobs delivered');
        yield { offset, job };
      }
    }
  }

  private async empty(client: Client): Promise<void> {
    const sessions = this.newSessions();
    const limits = { maxRecords: 1000, maxBytes: 1e6, maxWaitMs: 200 };
    const positions = ({ shares }: Broker) => shares.positions(PRINCIPAL, NAME, null);
    for (;;) {
      for (const session of sessions) await this.fetch(client, session, limits, () => accept);
      const connection = await client.anyBroker();
      const topic = connection && (await client.invoke(connection, positions))?.[0];
      if (topic?.partitions.every(({ position }) => position.lag === 0)) return;
    }
  }
}

export const shares: ActivityKind = {
  mustHappen: ['shared jobs acknowledged', 'shared jobs delivered again', 'publishes with jobs parked'],
  create: (fleet, workload) => new ShareActivity(fleet, workload),
};
