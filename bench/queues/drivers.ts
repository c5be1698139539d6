/** Each system's own Node client, used as a tuned application would: windows of confirms, prefetch, batched acks. */
import { AckPolicy, jetstream, jetstreamManager, RetentionPolicy, StorageType } from '@nats-io/jetstream';
import { connect as connectNats, createInbox } from '@nats-io/transport-node';
import amqp from 'amqplib';
import { connect } from '#client/index';

export interface Events {
  /** The server has confirmed one publish. */
  confirmed(): void;
  /** The driver acks the job once this returns. */
  received(payload: Uint8Array): void;
  failed(error: unknown): void;
}

export interface Driver {
  publish(payload: Buffer): void;
  /** Resolves once the server has every ack, for `count` jobs. */
  finish(count: number): Promise<void>;
  /** Deletes the queue. */
  close(): Promise<void>;
}

/** The most that a quorum queue grants. */
const RABBIT_PREFETCH = 2000;
const NATS_PREFETCH = 5000;

export async function weirDriver(server: string, name: string, events: Events): Promise<Driver> {
  const [publishing, working] = [connect(server), connect(server)];
  await publishing.topics.create(name);
  await publishing.queues.create(name, { topic: name });
  const producer = publishing.producer(name);
  let acked = 0;
  const worker = working.worker(name, (job) => events.received(job.value), {
    onAcked: () => acked++,
    onError: events.failed,
  });
  return {
    publish: (value) => void producer.send({ value }).then(events.confirmed, events.failed),
    async finish(count) {
      await worker.close();
      if (acked !== count) throw new Error(`${acked} acks were confirmed, of ${count}`);
    },
    async close() {
      await working.close();
      for (const topic of [name, `dlq.${name}`]) await publishing.topics.delete(topic);
      await publishing.close();
    },
  };
}

export async function rabbitDriver(url: string, name: string, events: Events): Promise<Driver> {
  const [publishing, working] = await Promise.all([0, 1].map(() => amqp.connect(url, { noDelay: true })));
  for (const connection of [publishing, working]) connection.on('error', events.failed);
  const [output, input] = [await publishing.createConfirmChannel(), await working.createChannel()];
  await output.assertQueue(name, { durable: true, arguments: { 'x-queue-type': 'quorum' } });
  await input.prefetch(RABBIT_PREFETCH);
  let last;
  const ackAll = () => {
    if (last) input.ack(last, true);
    last = undefined;
  };
  await input.consume(name, (message) => {
    if (!message) return;
    events.received(message.content);
    if (!last) setImmediate(ackAll);
    last = message;
  });
  const onConfirm = (error) => (error ? events.failed(error) : events.confirmed());
  const persistent = { persistent: true };
  return {
    publish: (payload) => void output.sendToQueue(name, payload, persistent, onConfirm),
    async finish() {
      ackAll();
      await input.close();
    },
    async close() {
      await output.deleteQueue(name);
      await Promise.all([publishing.close(), working.close()]);
    },
  };
}

export async function natsDriver(address: string, name: string, events: Events): Promise<Driver> {
  const [publishing, working] = await Promise.all([0, 1].map(() => connectNats({ servers: address })));
  const manager = await jetstreamManager(working);
  await manager.streams.add({
    name,
    subjects: [name],
    storage: StorageType.File,
    retention: RetentionPolicy.Workqueue,
  });
  const settings = { durable_name: name, ack_policy: AckPolicy.Explicit, max_ack_pending: 4 * NATS_PREFETCH };
  await manager.consumers.add(name, settings);
  const consumer = await jetstream(working).consumers.get(name, name);
  const messages = await consumer.consume({
    max_messages: NATS_PREFETCH,
    callback(message) {
      events.received(message.data);
      message.ack();
    },
  });
  // The library's own publish makes a timer and an Error for each message, and would be the limit.
  const reply = { reply: createInbox() };
  publishing.subscribe(reply.reply, {
    callback: (error, answer) =>
      error || !answer.string().startsWith('{"stream"') ? events.failed(error ?? answer.string()) : events.confirmed(),
  });
  return {
    publish: (payload) => publishing.publish(name, payload, reply),
    finish: () => working.flush(),
    async close() {
      await messages.close();
      await manager.streams.delete(name);
      await Promise.all([publishing.close(), working.close()]);
    },
  };
}
