/**
 * Copies one topic to another in transactions, a quarter of which it aborts and does again. It prints each verdict, and
 * exits at the first failure. Arguments: the brokers and the two topics; the second also names the group and the producer.
 */
import kafkajs from 'kafkajs';

const [brokers, from, to] = process.argv.slice(2);
process.env.KAFKAJS_NO_PARTITIONER_WARNING = '1';
const kafka = new kafkajs.Kafka({ brokers: brokers.split(','), logLevel: kafkajs.logLevel.NOTHING });
const producer = kafka.producer({ transactionalId: to, idempotent: true, maxInFlightRequests: 1 });
const consumer = kafka.consumer({ groupId: to, sessionTimeout: 6000, heartbeatInterval: 1000, maxWaitTimeInMs: 500 });

function fail(cause) {
  console.error(cause);
  process.exit(1);
}

async function copy(batch) {
  const { partition } = batch;
  const messages = batch.messages.map(({ key, value }) => ({ key, value, partition }));
  const topics = [{ topic: from, partitions: [{ partition, offset: String(Number(batch.lastOffset()) + 1) }] }];
  for (let verdict; verdict !== 'commit'; console.log(verdict)) {
    const transaction = await producer.transaction();
    await transaction.send({ topic: to, messages });
    await transaction.sendOffsets({ consumerGroupId: to, topics });
    verdict = Math.random() < 0.25 ? 'abort' : 'commit';
    await transaction[verdict]();
  }
}

// KafkaJS does not ask for stable offsets (KIP-447), so it may read them only right after fencing its predecessor.
let joins = 0;
consumer.on(consumer.events.GROUP_JOIN, () => ++joins > 1 && fail('the group has rebalanced'));
consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));
await producer.connect();
await consumer.subscribe({ topic: from, fromBeginning: true });
await consumer.run({ autoCommit: false, eachBatch: ({ batch }) => copy(batch).catch(fail) });
