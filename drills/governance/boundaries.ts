/** What a user cannot do: without a login, without a right, past a replay limit, past a retention ceiling. */
import { AUDIT_TOPIC } from '#broker/access/model';
import { CEILING_CONFIG } from '#broker/topics/config-table';
import { PRODUCER } from '../load/kafka.ts';
import { type Stage, type User, valuesOf } from './stage.ts';

const DENIED = 'TOPIC_AUTHORIZATION_FAILED';
const HOUR_MS = 3_600_000;

async function produce({ kafka }: User, topic: string): Promise<void> {
  const producer = kafka.producer(PRODUCER);
  await producer.connect();
  await producer.send({ topic, messages: [{ value: 'by Kafka' }] }).finally(() => producer.disconnect());
}

/** What a Kafka consumer gets from the beginning, up to the value `last`. */
async function consume({ drill }: Stage, { kafka }: User, topic: string, last: string): Promise<string[]> {
  const values: string[] = [];
  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 100 });
  drill.defer(() => consumer.disconnect());
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: ({ message }) => Promise.resolve(void values.push(String(message.value))) });
  await drill.until('a Kafka consumer to reach the end', () => values.includes(last));
  await consumer.disconnect();
  return values;
}

export async function rehearseRights(stage: Stage): Promise<void> {
  const { admin, drill, cluster } = stage;
  drill.report.step('Trying what no ACL allows');
  await admin.topics.create('invoices', { partitions: 4 });
  const stranger = await stage.newUser('stranger');
  const writer = await stage.newUser('writer', ['write topic invoices', `all topic ${AUDIT_TOPIC}`]);
  await stage.expect('Nothing is served without a login', [
    ['listing topics', 'SASL_AUTHENTICATION_FAILED', () => drill.connect(cluster).topics.list()],
  ]);
  await stage.expect('What no ACL allows is denied, by both protocols and at every broker', [
    ['a stranger produces', DENIED, () => produce(stranger, 'invoices')],
    ['a writer produces', 'ok', () => produce(writer, 'invoices')],
    ['a writer grants itself a right', 'CLUSTER_AUTHORIZATION_FAILED', () => writer.weir.access.addAcls([])],
    ['a writer forges an audit event', DENIED, () => writer.weir.publish(AUDIT_TOPIC, { value: '{}' })],
    ...writer.clients.flatMap((weir, at): [string, string, () => Promise<unknown>][] => [
      [`a writer publishes at broker ${at + 1}`, 'ok', () => weir.publish('invoices', { value: 'by gRPC' })],
      [`a writer reads at broker ${at + 1}`, DENIED, () => valuesOf(weir.read('invoices'))],
    ]),
  ]);
  const seen = (await stranger.weir.topics.list()).map(({ name }) => `it sees ${name}`);
  drill.report.checkNone('A stranger sees no topic', seen, 'its list is empty');
}

export async function rehearseReplay(stage: Stage): Promise<void> {
  const { admin, drill } = stage;
  drill.report.step('Reading past a replay limit');
  const topic = 'history';
  await admin.topics.create(topic);
  const ages = { old: 3 * HOUR_MS, young: 0, late: 2 * HOUR_MS, last: 0 };
  await Promise.all(
    Object.entries(ages).map(([value, ageMs]) => admin.publish(topic, { value, timestamp: Date.now() - ageMs })),
  );
  await admin.queues.create(topic, { topic });
  const support = await stage.newUser('support', [`read topic ${topic}`, `all group ${topic}`]);
  await admin.access.setReplayLimit({ principal: support.principal, topic, maxAgeMs: HOUR_MS });

  const reads = {
    'a Kafka consumer': await consume(stage, support, topic, 'last'),
    'a read from the start': await valuesOf(support.weir.read(topic)),
    'a read from offset 0': await valuesOf(support.weir.read(topic, { from: [{ partition: 0, offset: 0 }] })),
  };
  const faults = Object.entries(reads).flatMap(([how, got]) =>
    got.join() === 'young,last' ? [] : `${how} got ${got.join()}`,
  );
  const whole = await valuesOf(admin.read(topic));
  if (whole.length !== 4) faults.push(`the administrator got ${whole.join()}`);
  drill.report.checkNone(
    'A replay limit hides older records',
    faults,
    `${Object.keys(reads).join(', ')}: 2 of 4 records`,
  );
  await stage.expect('A seek cannot pass a replay limit', [
    ['to the start', DENIED, () => support.weir.queues.seek(topic, 'earliest')],
    ['to a minute ago', 'ok', () => support.weir.queues.seek(topic, new Date(Date.now() - 60_000))],
  ]);
}

export async function rehearseCeiling(stage: Stage): Promise<void> {
  const { admin, drill } = stage;
  drill.report.step('Lifting a retention ceiling');
  const topic = 'personal';
  const { weir } = await stage.newUser('owner', [`create topic ${topic}`]);
  const keep = (hours: number): Record<string, number> => ({
    [CEILING_CONFIG]: hours * HOUR_MS,
    'retention.ms': hours * HOUR_MS,
  });
  await weir.topics.create(topic, { configs: keep(24) });
  await stage.expect('Only an administrator lifts a retention ceiling', [
    ['the owner keeps records for ever', 'INVALID_CONFIG', () => weir.topics.configure(topic, { 'retention.ms': -1 })],
    ['the owner raises it', DENIED, () => weir.topics.configure(topic, keep(48))],
    ['the owner removes it', DENIED, () => weir.topics.configure(topic, { [CEILING_CONFIG]: null })],
    ['the owner lowers it', 'ok', () => weir.topics.configure(topic, keep(12))],
    ['the administrator raises it', 'ok', () => admin.topics.configure(topic, keep(48))],
  ]);
}

export async function rehearseErasure(stage: Stage): Promise<void> {
  const { admin, drill } = stage;
  drill.report.step('Erasing a key');
  const [topic, key] = ['customers', 'customer-who-left'];
  stage.secrets.push(key);
  await admin.topics.create(topic);
  await Promise.all([key, 'other', key].map((each) => admin.publish(topic, { key: each, value: each })));
  const { id } = await admin.topics.erase(topic, key);
  await drill.until('the records to be erased', async () => (await admin.topics.erasure(id)).stage !== 'records');
  const left = await valuesOf(admin.read(topic));
  drill.report.check('An erased key cannot be read, and others can', left.join() === 'other', `left: ${left.join()}`);
}
