/** Takes rights from users whose streams are running at every broker, and times how long those go on. */
import { deferred } from '#runtime/waiting';
import { type Stage, type User, outcomeOf } from './stage.ts';

const TOPIC = 'live';
const RIGHTS = [`read topic ${TOPIC}`, 'read group *'];
const PROMISED_MS = 5000;
const PUBLISH_INTERVAL_MS = 50;

interface Stream {
  readonly name: string;
  readonly values: string[];
  end?: { atMs: number; cause: string };
}

/** A reader, a group's member and a worker at each broker, and a Kafka consumer. */
async function startStreams({ drill, admin }: Stage, user: User, label: string): Promise<Stream[]> {
  const streams: Stream[] = [];
  const start = (name: string, run: (take: (value: unknown) => void) => Promise<unknown>): void => {
    const stream: Stream = { name, values: [] };
    streams.push(stream);
    void outcomeOf(run((value) => stream.values.push(String(value)))).then(
      (cause) => (stream.end = { atMs: performance.now(), cause }),
    );
  };
  for (const [at, weir] of user.clients.entries()) {
    const [name, place] = [`${label}-${at}`, `at broker ${at + 1}`];
    await admin.queues.create(name, { topic: TOPIC, deadLetterTopic: '' });
    start(`a reader ${place}`, async (take) => {
      for await (const { value } of weir.read(TOPIC, { follow: true })) take(value);
    });
    start(`a member ${place}`, async (take) => {
      for await (const { value } of weir.consume(TOPIC, { group: name, onError() {} })) take(value);
    });
    start(`a worker ${place}`, (take) => weir.worker(name, ({ value }) => take(value), { onError() {} }).done);
  }
  const retry = { retries: 2, restartOnFailure: () => Promise.resolve(false) };
  const consumer = user.kafka.consumer({ groupId: label, maxWaitTimeInMs: 100, retry });
  drill.defer(() => consumer.disconnect());
  start('a Kafka consumer', async (take) => {
    const crash = deferred();
    consumer.on(consumer.events.CRASH, ({ payload }) => crash.reject(payload.error));
    await consumer.subscribe({ topic: TOPIC });
    await Promise.all([
      crash.promise,
      consumer.run({ eachMessage: ({ message }) => Promise.resolve(take(message.value)) }),
    ]);
  });
  return streams;
}

async function rehearse(stage: Stage, what: 'ACL' | 'user', revoke: (user: User) => Promise<unknown>): Promise<void> {
  const { drill, admin } = stage;
  const { report } = drill;
  const label = `${what.toLowerCase()}-loser`;
  const lateValue = `after revoking the ${what}`;
  const user = await stage.newUser(label, RIGHTS);
  const streams = await startStreams(stage, user, label);
  const publishUntil = (goal: string, value: string, isReached: (stream: Stream) => boolean): Promise<unknown> =>
    drill.until(goal, async () => {
      await admin.publish(TOPIC, { value });
      await drill.sleep(PUBLISH_INTERVAL_MS);
      return streams.every(isReached);
    });
  await publishUntil('every stream to run', 'before', ({ values, end }) => values.length > 0 || end !== undefined);
  const faults = streams.flatMap(({ name, end }) => (end ? `${name} ended early: ${end.cause}` : []));

  report.fault(`The ${what} is revoked`);
  const startMs = performance.now();
  await revoke(user);
  await publishUntil('every stream to end', lateValue, ({ end }) => end !== undefined);
  faults.push(...streams.flatMap(({ name, end }) => (end?.cause === 'ok' ? `${name} ended without an error` : [])));
  report.checkNone(
    `A revoked ${what} ends running streams`,
    faults,
    `${streams.length} streams, at ${user.clients.length} brokers`,
  );

  const slowestMs = Math.round(Math.max(...streams.map(({ end }) => end!.atMs)) - startMs);
  const late = streams.filter(({ values }) => values.includes(lateValue)).map(({ name }) => name);
  report.figure(
    `${what.toLowerCase()}RevocationMs`,
    `From revoking the ${what} to the end of the last stream`,
    slowestMs,
    'ms',
  );
  report.checkSpeed(
    `They end within ${PROMISED_MS / 1000} s of revoking the ${what}`,
    slowestMs <= PROMISED_MS,
    `${slowestMs} ms`,
  );
  report.checkSpeed(
    `They get no record written after revoking the ${what}`,
    late.length === 0,
    late.join(', ') || 'none did',
  );
}

export async function rehearseRevocation(stage: Stage): Promise<void> {
  await stage.admin.topics.create(TOPIC, { partitions: 4 });
  await rehearse(stage, 'ACL', ({ principal }) =>
    stage.admin.access.removeAcls([{ principal, resourceType: 'topic' }]),
  );
  await rehearse(stage, 'user', () => stage.deleteUser('user-loser'));
}
