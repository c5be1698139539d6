import { buildBatch } from '#protocol/records';
import { sleep } from '#runtime/clock';
import { WeirError } from '#runtime/errors';
import { expect } from 'vitest';
import { World } from '../../simulation/world/world.ts';
import { PRINCIPAL, startSimulatedBroker } from '../../support/simulated-broker.ts';

const YEAR_MS = 365 * 86_400_000;

export const values = (deliveries) => deliveries.map(({ value }) => String(value));
export const numbered = (count, from = 0) => Array.from({ length: count }, (_, at) => String(from + at));
const bytes = (text) => (typeof text === 'string' ? Buffer.from(text) : (text ?? null));

/** A job is its value, or `{ value, key, timestamp, headers: { name: text } }`. */
export function batchOf(jobs, nowMs, options = {}) {
  const records = jobs.map((job) => {
    const { value, key, headers = {}, timestamp = nowMs } = typeof job === 'string' ? { value: job } : job;
    const list = Object.entries(headers).map(([name, text]) => ({ key: name, value: bytes(String(text)) }));
    return { timestamp, key: bytes(key), value: bytes(value), headers: list };
  });
  return buildBatch({ records, ...options });
}

/** The subscription `work` on the topic `jobs`, through one broker's operations. */
export class Queue {
  constructor(
    readonly world: World,
    public node,
    readonly name = 'work',
    readonly topic = 'jobs',
  ) {}

  /** Runs `body` on a lone broker. */
  static run({ partitions = 1, configs = {}, broker = {}, ...settings }, body) {
    const world = new World(1, process.env.WEIR_TRACE ? { trace: console.log } : {});
    return world.run(
      async () => {
        const queue = new Queue(world, await startSimulatedBroker(world, broker));
        const edits = Object.entries(configs).map(([name, value]) => ({ name, value }));
        await queue.broker.topics.create(PRINCIPAL, [{ name: 'jobs', partitions, configs: edits }]);
        await queue.create(settings);
        await body(queue, world);
      },
      { limitMs: YEAR_MS },
    );
  }

  get broker() {
    return this.node.broker;
  }

  get nowMs() {
    return Math.floor(this.node.process.runtime.clock.nowMs());
  }

  get startOffset() {
    const query = { topic: this.topic, partition: 0, at: 'earliest' };
    return this.broker.topics.listOffsets(PRINCIPAL, [query]).then(([found]) => found.offset);
  }

  sleep(delayMs) {
    return sleep(this.world.runtime.clock, delayMs);
  }

  /** Another subscription, at the same broker until that restarts. */
  async sibling(name, settings = {}, topic = this.topic) {
    const queue = new Queue(this.world, this.node, name, topic);
    await queue.create(settings);
    return queue;
  }

  create({ from = { at: 'earliest' }, ...settings } = {}) {
    return this.broker.queues.create(PRINCIPAL, { name: this.name, topic: this.topic, from, settings });
  }

  /** Any operation that takes the subscription's name. */
  call(operation, ...rest) {
    return this.broker.queues[operation](PRINCIPAL, this.name, ...rest);
  }

  async publish(jobs, { partition = 0, transaction, ...options } = {}) {
    for (let at = 0; at < jobs.length; at += 5000) {
      const writes = [{ topic: this.topic, partition, batch: batchOf(jobs.slice(at, at + 5000), this.nowMs, options) }];
      const [outcome] = await this.broker.topics.produce(PRINCIPAL, {
        writes,
        timeoutMs: 30_000,
        answerWhen: 'safe',
        transaction,
      });
      if (outcome instanceof WeirError) throw outcome;
    }
  }

  receive(maxRecords = 100, waitMs = 0, options = {}) {
    return this.call('receive', { maxRecords, waitMs, ...options });
  }

  trySettle(action, deliveries, fields = {}) {
    return this.call(
      'settle',
      deliveries.map(({ lease }) => ({ action, lease, ...fields })),
    );
  }

  async settle(action, deliveries, fields = {}) {
    expect((await this.trySettle(action, deliveries, fields)).filter(Boolean)).toEqual([]);
    return deliveries;
  }

  /** Receives until nothing is ready, and acks unless told otherwise. Gives the number of deliveries. */
  async drain(handle = (deliveries) => this.settle('ack', deliveries)) {
    let count = 0;
    for (let deliveries; (deliveries = await this.receive(10_000)).length > 0; count += deliveries.length) {
      await handle(deliveries);
    }
    return count;
  }

  stats() {
    return this.call('stats');
  }

  until(holds) {
    return this.world.until(async () => holds(await this.stats()));
  }

  async crash({ downMs = 0 } = {}) {
    this.node.process.crash();
    await this.sleep(downMs);
    this.node = await startSimulatedBroker(this.world, this.node.settings);
  }
}
