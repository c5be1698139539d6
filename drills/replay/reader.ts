/** The cold reader of the replay drill, in its own process. It checks each record, and keeps to a pace. */
import { setTimeout as delay } from 'node:timers/promises';
import { type Client, type ClientOptions, connect } from '#client/index';
import { messageOf } from '#runtime/errors';
import { Payloads } from '../load/payload.ts';

export interface HistoryPlan {
  topic: string;
  partitions: number;
  sizeBytes: number;
  /** Partition `p` holds this many records of writer `p`, whose sequence numbers are their offsets. */
  recordsEach: number;
}

export interface ReaderPlan extends HistoryPlan {
  servers: string[];
  client: ClientOptions;
  recordsPerSecond: number;
}

export interface ReaderNews {
  records: number;
  /** Set in the last message. */
  faults?: string[];
}

const NEWS_MS = 250;

/** Says that it is there, and starts when it is told anything. */
export async function run(plan: ReaderPlan): Promise<void> {
  const payloads = new Payloads(plan.sizeBytes);
  const clients = plan.servers.map((_, at) =>
    connect([...plan.servers.slice(at), ...plan.servers.slice(0, at)], plan.client),
  );
  await Promise.all(clients.map((weir) => weir.topics.describe(plan.topic)));
  const tell = (news: ReaderNews): unknown => process.send!(news);
  await new Promise((resolve) => process.once('message', resolve).send!({ records: 0 }));
  const startMs = performance.now();
  let records = 0;
  const timer = setInterval(() => tell({ records }), NEWS_MS);

  /** Returns its first fault. */
  async function read(weir: Client, partition: number): Promise<string[]> {
    let next = 0;
    for await (const batch of weir.read(plan.topic, { partitions: [partition] }).batches()) {
      for (const record of batch) {
        const { id = 'a damaged record' } = payloads.identify(record) ?? {};
        if (record.offset !== next || id !== `${partition}/${next}`) {
          return [`partition ${partition} gave ${id} at offset ${record.offset} in place of ${partition}/${next}`];
        }
        next++;
      }
      records += batch.length;
      const aheadMs = startMs + (1000 * next * plan.partitions) / plan.recordsPerSecond - performance.now();
      if (aheadMs > 1 && next < plan.recordsEach) await delay(aheadMs);
    }
    return next === plan.recordsEach
      ? []
      : [`partition ${partition} ended after ${next} of ${plan.recordsEach} records`];
  }
  const faults = await Promise.all(
    Array.from({ length: plan.partitions }, (_, partition) =>
      read(clients[partition % clients.length]!, partition).catch((error: unknown) => [
        `partition ${partition}: ${messageOf(error)}`,
      ]),
    ),
  );
  clearInterval(timer);
  tell({ records, faults: faults.flat() });
}
