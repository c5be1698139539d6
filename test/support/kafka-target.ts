import { randomUUID } from 'node:crypto';
import { startKafka } from './kafka.ts';
import { startWeir } from './weir.ts';

/** The broker under test: Weir, or with `WEIR_TEST_TARGET=kafka` Apache Kafka, which proves the tests right. */
export const TARGET = process.env.WEIR_TEST_TARGET ?? 'weir';
if (TARGET !== 'weir' && TARGET !== 'kafka') throw new Error(`WEIR_TEST_TARGET must be weir or kafka, not "${TARGET}"`);

const KAFKA_PROPERTIES = {
  'log.cleaner.backoff.ms': 200,
  'offsets.topic.num.partitions': 1,
  'share.coordinator.state.topic.num.partitions': 1,
  'group.consumer.min.heartbeat.interval.ms': 100,
  'group.share.min.record.lock.duration.ms': 1000,
  'group.initial.rebalance.delay.ms': 0,
  'transaction.state.log.num.partitions': 1,
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': 500,
};

/** Starts one broker of the target's kind. `crashAndRestart` is SIGKILL, then a start on the same port and data. */
export async function startTarget() {
  const broker = TARGET === 'kafka' ? await startKafka({ properties: KAFKA_PROPERTIES }) : await startWeir();
  return {
    bootstrap: broker.bootstrap,
    output: () => (TARGET === 'kafka' ? broker.nodes[0] : broker).output(),
    async restart() {
      await broker.stop();
      await broker.start();
    },
    async crashAndRestart() {
      await broker.kill();
      await broker.start();
    },
    close: () => (TARGET === 'kafka' ? broker.close() : broker.dispose()),
  };
}

/** A topic or group name that no other test uses. */
export function uniqueName(prefix = 'test') {
  return `${prefix}-${randomUUID().slice(0, 13)}`;
}
