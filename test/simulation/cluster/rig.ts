import { batchSizeBytes, endOffsetOf } from '#protocol/batch-header';
import { buildBatch, readRecords } from '#protocol/records';
import { WeirError } from '#runtime/errors';
import { SimulatedEtcd } from '../world/etcd.ts';
import { World } from '../world/world.ts';
import { PRINCIPAL, startSimulatedBroker } from '../../support/simulated-broker.ts';

/** Real brokers on simulated machines, driven through their operations. */
export class Cluster {
  nodes = new Map();

  constructor(readonly world: World) {
    this.etcd = new SimulatedEtcd(world.scheduler, world.random.fork());
  }

  static run(body, { seed = 1, zones = [null, null, null] } = {}) {
    const world = new World(seed, process.env.WEIR_TRACE ? { trace: console.log } : {});
    const cluster = new Cluster(world);
    return world.run(async () => {
      for (const [at, zone] of zones.entries()) await cluster.start(at + 1, { zone });
      if (zones.length > 1) await cluster.untilMirrored();
      await body(cluster, world);
    });
  }

  async start(nodeId, overrides = {}) {
    const etcd = (process) => this.etcd.attach(process.life);
    const node = await startSimulatedBroker(this.world, { machine: `n${nodeId}`, nodeId, etcd, ...overrides });
    this.nodes.set(nodeId, node);
    return node;
  }

  get live() {
    return [...this.nodes.values()].filter((node) => !node.process.dead);
  }

  get any() {
    return this.live[0].broker;
  }

  wipe(nodeId) {
    this.world.machine(`n${nodeId}`).wipe();
  }

  untilMirrored() {
    return this.world.until(() => this.live.every(({ process }) => process.metrics.value('weir_mirror_up') === 1));
  }

  status() {
    return this.any.cluster.status(PRINCIPAL);
  }

  async createTopic(name, partitions, configs = []) {
    await this.any.topics.create(PRINCIPAL, [{ name, partitions, configs }]);
    await this.world.until(() =>
      this.live.every(({ broker }) => broker.topics.list(PRINCIPAL).some((t) => t.name === name)),
    );
  }

  locate(topic, partition) {
    return this.any.topics.locate(PRINCIPAL, { topic, partition });
  }

  /** One try at one broker. Gives the offset, or the error. */
  async tryProduce(nodeId, topic, partition, value, timeoutMs = 2000) {
    const { broker, process } = this.nodes.get(nodeId);
    const batch = buildBatch({ records: [{ timestamp: this.world.runtime.clock.nowMs(), value: Buffer.from(value) }] });
    const request = { writes: [{ topic, partition, batch }], timeoutMs, answerWhen: 'safe' };
    const [outcome] = (await process.unlessEnded(broker.topics.produce(PRINCIPAL, request))) ?? [];
    return outcome?.baseOffset ?? outcome;
  }

  /** Follows the leader until the write is acknowledged. */
  async produce(topic, partition, value) {
    let offset;
    await this.world.until(async () => {
      const leader = this.locate(topic, partition).leader?.nodeId;
      if (!leader || this.nodes.get(leader).process.dead) return false;
      offset = await this.tryProduce(leader, topic, partition, value);
      return typeof offset === 'number';
    });
    return offset;
  }

  async values(topic, partition) {
    const values = [];
    let offset = 0;
    await this.world.until(async () => {
      const node = this.nodes.get(this.locate(topic, partition).leader?.nodeId);
      if (!node || node.process.dead) return false;
      const reads = [{ topic, partition, offset, maxBytes: 1e6 }];
      const [read] = await node.broker.topics.fetch(PRINCIPAL, { reads, minBytes: 0, maxBytes: 1e6, maxWaitMs: 0 });
      if (read instanceof WeirError) return false;
      for (let at = 0, { batches } = read; at < batches.length; at += batchSizeBytes(batches, at)) {
        values.push(...readRecords(batches.subarray(at, at + batchSizeBytes(batches, at))).map((r) => String(r.value)));
        offset = endOffsetOf(batches, at);
      }
      return offset >= read.endOffset;
    });
    return values;
  }

  /** The partitions of `topic` that each broker leads. */
  spread(topic) {
    const counts = {};
    const { shardIds } = this.any.topics.list(PRINCIPAL).find(({ name }) => name === topic);
    for (const partition of shardIds.keys()) {
      const nodeId = this.locate(topic, partition).leader?.nodeId;
      counts[nodeId] = (counts[nodeId] ?? 0) + 1;
    }
    return counts;
  }
}
