/** A publisher, and workers that ack, fail, reject and abandon jobs through any broker, on one or two subscriptions. */
import type { Broker } from '#broker/create-broker';
import type { Delivery, Settlement } from '#broker/queues/types';
import { buildBatch } from '#protocol/records';
import { WeirError } from '#runtime/errors';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { mustProgress } from '../audit.ts';
import { MAX_SKEW_MS } from '../checker/partition.ts';
import { type Job, SubscriptionModel } from '../checker/subscription.ts';
import { check } from '../checker/violation.ts';
import { Admin } from '../clients/admin.ts';
import { Client, REQUEST_TIMEOUT_MS as timeoutMs } from '../clients/client.ts';
import type { Fleet } from '../fleet.ts';
import type { Workload } from '../workload.ts';
import type { Activity, ActivityKind } from './activity.ts';

const TOPIC = 'jobs';
const ACTIONS = ['ack', 'ack', 'ack', 'ack', 'nack', 'release', 'reject', 'renew', 'abandon'] as const;

class QueueActivity implements Activity {
  private readonly partitions: number;
  private readonly retention: string;
  private readonly models: SubscriptionModel[];
  private readonly sent = new Map<string, Job>();
  private readonly jobs = new Map<string, Job>();

  constructor(
    private readonly fleet: Fleet,
    private readonly workload: Workload,
  ) {
    const { random } = fleet.world;
    this.partitions = random.integer(1, 3);
    this.retention = random.pick(['limits', 'acked']);
    this.models = ['first', 'second'].slice(random.integer(0, 1)).map((name) => {
      const mode = random.pick(['shared', 'key_shared'] as const);
      const settings = {
        mode,
        leaseMs: random.pick([300, 2000]),
        maxAttempts: mode === 'key_shared' ? 0 : random.pick([2, 5]),
        backoffMs: random.pick([0, 200]),
        maxBackoffMs: 1000,
        maxInFlight: random.pick([0, 0, 4]),
        maxPerSecond: random.pick([0, 0, 200]),
      };
      return new SubscriptionModel(name, settings, this.jobs);
    });
  }

  start(): void {
    const { workload } = this;
    const publisher = workload.newClient('publisher');
    const workers = ['worker1', 'worker2'].map((name) => workload.newClient(name));
    const run = async (): Promise<void> => {
      const id = await this.setUp(publisher);
      workload.loop(publisher, () => this.publish(publisher, id));
      for (const worker of workers) workload.loop(worker, () => this.work(worker, worker.random.pick(this.models)));
    };
    workload.spawn(run());
  }

  async audit(): Promise<void> {
    const client = new Client(this.fleet, 'queue-auditor');
    for (const model of this.models)
      await mustProgress(this.fleet, `emptying ${model.name}`, this.empty(client, model));
    client.process.crash();
  }

  /** Undefined after a failure that may be tried again. */
  private async ask<T>(client: Client, operation: (broker: Broker) => Promise<T>, ...expected: string[]) {
    const connection = await client.anyBroker();
    const answer = connection && (await client.invoke(connection, operation));
    if (!(answer instanceof WeirError)) return answer;
    const isExpected = expected.includes(answer.code!);
    check(
      isExpected || ['retriable', 'unknown-outcome'].includes(answer.kind),
      () => `a queue said: ${answer.message}`,
    );
    return isExpected ? (null as T) : undefined;
  }

  private async setUp(client: Client): Promise<string> {
    const id = await new Admin(client).createOwnTopic(TOPIC, this.partitions, { 'weir.retention': this.retention });
    for (const { name, settings } of this.models) {
      const create = ({ queues }: Broker) => queues.create(PRINCIPAL, { name, topic: TOPIC, settings }, { timeoutMs });
      await client.retry(() => this.ask(client, create, 'SUBSCRIPTION_ALREADY_EXISTS'));
    }
    return id;
  }

  /** Tries once, so a job is in the log at most once. */
  private async publish(client: Client, topicId: string): Promise<void> {
    const { random } = client;
    const nowMs = Math.floor(client.process.runtime.clock.nowMs());
    const partition = random.integer(0, this.partitions - 1);
    const jobs = Array.from({ length: random.pick([1, 3, 12]) }, (): Job => {
      const dueMs = random.chance(0.15) ? nowMs + random.integer(1, 4000) : 0;
      const job = { value: `job ${this.sent.size}`, key: random.pick([...'abcdef']), dueMs };
      this.sent.set(job.value, job);
      return job;
    });
    const records = jobs.map(({ key, value, dueMs }) => {
      const headers = dueMs ? [{ key: 'weir-deliver-at', value: Buffer.from(String(dueMs)) }] : [];
      if (random.chance(0.1)) headers.push({ key: 'weir-priority', value: Buffer.from('3') });
      return { timestamp: nowMs, key: Buffer.from(key), value: Buffer.from(value), headers };
    });
    const writes = [{ topic: TOPIC, partition, batch: buildBatch({ records }) }];
    const leader = await client.leaderOf({ topic: { id: topicId }, index: partition });
    const produce = ({ topics }: Broker) => topics.produce(PRINCIPAL, { writes, timeoutMs, answerWhen: 'safe' });
    const baseOffset = leader && (await client.invoke(leader, produce))?.[0]?.baseOffset;
    if (baseOffset === undefined) return client.backOff();
    for (const [at, job] of jobs.entries()) {
      const id = `${partition}-${baseOffset + at}`;
      check((this.jobs.get(id) ?? job) === job, () => `two jobs have the id ${id}`);
      this.jobs.set(id, job);
    }
    await this.workload.rest(client);
  }

  private async receive(client: Client, model: SubscriptionModel, maxRecords: number, waitMs: number) {
    const options = { maxRecords, waitMs, timeoutMs };
    const deliveries = await this.ask(client, ({ queues }) => queues.receive(PRINCIPAL, model.name, options));
    if (!deliveries) await client.backOff();
    const skewMs = client.history.counts['fault: clock jump'] ? MAX_SKEW_MS : 0;
    const leases = (deliveries ?? []).map((delivery: Delivery) => {
      client.history.count(delivery.attempt > 1 ? 'jobs delivered again' : 'jobs delivered');
      return model.delivered(delivery, this.sent.get(String(delivery.value)), skewMs);
    });
    model.checkCap(client.process.runtime.clock.nowMs() + skewMs);
    return leases;
  }

  private async settle(client: Client, model: SubscriptionModel, choices): Promise<void> {
    if (choices.length === 0) return;
    for (const { lease, action } of choices) lease.sent.add(action);
    const settlements: Settlement[] = choices.map(({ lease, action }) => ({ action, lease: lease.delivery.lease }));
    const outcomes = await this.ask(client, ({ queues }) =>
      queues.settle(PRINCIPAL, model.name, settlements, { timeoutMs }),
    );
    for (const [at, outcome] of (outcomes ?? []).entries()) {
      check(outcome?.kind !== 'invalid' || outcome.code === 'LEASE_LOST', () => `settling failed: ${outcome?.message}`);
      if (outcome?.code === 'LEASE_LOST') client.history.count('late settlements refused');
      if (outcome || choices[at].action !== 'ack') continue;
      client.history.count('jobs acked');
      model.acked(choices[at].lease);
    }
  }

  private async redrive(client: Client, model: SubscriptionModel): Promise<number | undefined> {
    model.mayBeRedriven = true;
    const answer = await this.ask(client, ({ queues }) => queues.redrive(PRINCIPAL, model.name, { timeoutMs }));
    if (answer?.redriven) client.history.count('dead letters redriven', answer.redriven);
    return answer?.redriven;
  }

  private async work(client: Client, model: SubscriptionModel): Promise<void> {
    const { random } = client;
    if (random.chance(0.01)) await this.redrive(client, model);
    const leases = await this.receive(client, model, random.pick([1, 5, 20]), random.pick([0, 1000, 1000]));
    await client.sleep(random.latency([1, 600]));
    const choices = leases.map((lease) => ({ lease, action: random.pick(ACTIONS) }));
    const made = choices.filter(({ action }) => action !== 'abandon');
    await this.settle(client, model, made);
    if (random.chance(0.1)) await this.settle(client, model, made);
  }

  /** Acks everything, dead letters too. Then each record of the topic must have been acked exactly once. */
  private async empty(client: Client, model: SubscriptionModel): Promise<void> {
    for (; ; await client.sleep(20)) {
      const leases = await this.receive(client, model, 1000, 0);
      await this.settle(
        client,
        model,
        leases.map((lease) => ({ lease, action: 'ack' })),
      );
      if (leases.length > 0) continue;
      const stats = await this.ask(client, ({ queues }) => queues.stats(PRINCIPAL, model.name, { timeoutMs }));
      if (!stats || stats.ready + stats.inFlight + stats.delayed > 0) await client.sleep(200);
      else if ((await this.redrive(client, model)) === 0) {
        const records = stats.partitions.reduce((sum, { endOffset }) => sum + endOffset, 0);
        check(stats.acked === records && stats.lost === 0, () => `${model.name} ended with ${JSON.stringify(stats)}`);
        return model.checkAllFinished();
      }
    }
  }
}

export const queues: ActivityKind = {
  mustHappen: ['jobs acked', 'jobs delivered again', 'late settlements refused', 'dead letters redriven'],
  create: (fleet, workload) => new QueueActivity(fleet, workload),
};
