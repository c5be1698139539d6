/** The end of a run: once all faults have healed, everything is read back and held against the history. */
import { withDeadline } from '#runtime/clock';
import type { PartitionModel } from './checker/partition.ts';
import { check, Violation } from './checker/violation.ts';
import { Client } from './clients/client.ts';
import { commitOffset, readCommit } from './clients/committer.ts';
import { EARLIEST, fetchFrom, LATEST, listOffset } from './clients/consumer.ts';
import { Producer } from './clients/producer.ts';
import type { Fleet } from './fleet.ts';

const PROGRESS_MS = 60_000;

/** Fails unless `work` ends in good time. Use it only while no fault is in force. */
export function mustProgress<T>({ world }: Fleet, what: string, work: Promise<T>): Promise<T> {
  const stuck = () => new Violation(`no progress without faults: ${what} took over ${PROGRESS_MS} ms`);
  return withDeadline(world.runtime.clock, PROGRESS_MS, work, stuck);
}

export async function audit(fleet: Fleet): Promise<void> {
  const { history } = fleet;
  const client = new Client(fleet, 'auditor');
  const { topics } = await mustProgress(
    fleet,
    'Metadata',
    client.retry(() => client.fetchMetadata()),
  );
  for (const { id, state, plan } of history.topics.values()) {
    const shown = topics.find(({ topicId }) => topicId === id);
    if (state === 'live') check(shown?.partitions.length === plan.partitions, `the topic ${plan.name} was lost`);
    if (state === 'deleted') check(!shown, `the deleted topic ${plan.name} came back`);
  }
  for (const partition of history.livePartitions()) {
    await mustProgress(fleet, `reading ${partition.name}`, auditPartition(client, partition));
    const write = Producer.start(client, partition).then((producer) => producer.send([10]));
    await mustProgress(fleet, `writing ${partition.name}`, write);
  }
  for (const model of history.commits.values()) {
    await mustProgress(
      fleet,
      `reading ${model.groupId}`,
      client.retry(() => readCommit(client, model)),
    );
    await mustProgress(
      fleet,
      `committing ${model.groupId}`,
      client.retry(() => commitOffset(client, model)),
    );
  }
  client.process.crash();
}

async function auditPartition(client: Client, partition: PartitionModel): Promise<void> {
  const list = (timestamp: number) => client.retry(() => listOffset(client, partition, timestamp));
  const end = await list(LATEST);
  const start = await list(EARLIEST);
  check(
    end >= partition.knownEnd,
    `${partition.name}: offsets ${end} to ${partition.knownEnd}, acknowledged or read, were lost`,
  );
  const leastStart = client.history.hasLostEtcd ? partition.confirmedStart : partition.knownStart;
  check(start >= leastStart, `${partition.name}: deleted records came back: it starts at ${start}`);
  partition.sawStart(start);
  for (let offset = start; offset < end;) {
    const next = await client.retry(() => fetchFrom(client, partition, { offset }));
    // Retention may still be at work.
    if (next === 'gone') return auditPartition(client, partition);
    check(next > offset, `${partition.name}: nothing can be read at offset ${offset}, below the end at ${end}`);
    offset = next;
  }
  partition.audit(start);

  const held = partition.inOrder().filter(([offset, batch]) => offset + batch.recordCount > start);
  if (held.length === 0 || partition.hasRetention) return;
  const { timestamp } = client.random.pick(held)[1];
  const expected = Math.max(start, held.find(([, batch]) => batch.timestamp >= timestamp)![0]);
  const found = await list(timestamp);
  const wasTrimmed = found !== expected && (await list(EARLIEST)) > start;
  check(
    found === expected || wasTrimmed,
    `${partition.name}: time ${timestamp} is at offset ${expected}, not ${found}`,
  );
}
