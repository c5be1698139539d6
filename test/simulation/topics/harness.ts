import { batchSizeBytes } from '#protocol/batch-header';
import { buildBatch, readRecords } from '#protocol/records';
import { KiB, MiB } from '#runtime/sizes';
import { PRINCIPAL, startSimulatedBroker } from '../../support/simulated-broker.ts';
import { World } from '../world/world.ts';

export const user = PRINCIPAL;

export function recordsIn(batches) {
  const records = [];
  for (let at = 0; at < batches.length; at += batchSizeBytes(batches, at))
    records.push(...readRecords(batches.subarray(at)));
  return records;
}

/** One real broker in a simulated world, with short ways to use the topic `t`. */
export class Bench {
  readonly world = new World(1);
  process;
  broker;

  constructor(private readonly settings = {}) {}

  get topics() {
    return this.broker.topics;
  }

  get nowMs() {
    return Math.floor(this.world.runtime.clock.nowMs());
  }

  async start(overrides = {}) {
    const tuning = { upkeepIntervalMs: 5000, walFileBytes: 256 * KiB, segmentBytes: MiB };
    const { broker, process } = await startSimulatedBroker(this.world, { tuning, ...this.settings, ...overrides });
    Object.assign(this, { broker, process });
  }

  async powerCut() {
    this.world.machine('a').powerCut();
    await this.start();
  }

  /** Stops cleanly, and starts again with only the bucket. */
  async replace() {
    await this.broker.stop(new AbortController().signal);
    this.world.machine('a').wipe();
    await this.start();
  }

  async create({ name = 't', partitions = 1, configs = {} } = {}) {
    const edits = Object.entries(configs).map(([name, value]) => ({ name, value: String(value) }));
    const [outcome] = await this.topics.create(user, [{ name, partitions, configs: edits }]);
    if (outcome instanceof Error) throw outcome;
    return outcome;
  }

  /** A value is a text, or a size in bytes. */
  batch(values, { times = [], ...options } = {}) {
    const records = values.map((value, index) => ({
      timestamp: times[index] ?? this.nowMs,
      value: typeof value === 'number' ? Buffer.alloc(value) : Buffer.from(value),
    }));
    return buildBatch({ records, ...options });
  }

  async send(batch, { topic = 't', partition = 0, timeoutMs = 30_000 } = {}) {
    const writes = [{ topic, partition, batch: Buffer.from(batch) }];
    return (await this.topics.produce(user, { writes, timeoutMs, answerWhen: 'safe' }))[0];
  }

  fetch(reads, options = {}) {
    const full = reads.map((read) => ({ topic: 't', partition: 0, offset: 0, maxBytes: MiB, ...read }));
    return this.topics.fetch(user, { reads: full, minBytes: 1, maxBytes: 50 * MiB, maxWaitMs: 0, ...options });
  }

  async values() {
    const values = [];
    for (let offset = (await this.offset('earliest')).offset; ;) {
      const records = recordsIn((await this.fetch([{ offset }]))[0].batches);
      if (records.length === 0) return values;
      values.push(...records.map(({ value }) => value.toString()));
      offset = records.at(-1).offset + 1;
    }
  }

  async offset(at, { topic = 't', partition = 0 } = {}) {
    return (await this.topics.listOffsets(user, [{ topic, partition, at }]))[0];
  }

  /** The result of `work`, and the simulated time that it took. */
  async timed(work) {
    const startMs = this.world.elapsedMs;
    return [await work, this.world.elapsedMs - startMs];
  }
}

/** A test body that gets a started broker. */
export function onBench(body, settings?) {
  return () => {
    const bench = new Bench(settings);
    return bench.world.run(async () => {
      await bench.start();
      await body(bench);
      await bench.broker.abort();
    });
  };
}
