/** Publishes whole transactions. One that fails before its commit has been sent is aborted, and so can be sent again. */
import { randomUUID } from 'node:crypto';
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { Connection } from '#proto/connection';
import { PublishService, type TransactRequestSchema } from '#proto/generated/weir/v1/publish_pb';
import { isTransient, WeirError } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import { Consumer } from './consumer.ts';
import { endedError, type Link } from './link.ts';
import { type NewRecord, sizeOf, type WireRecord, wireRecord } from './records.ts';

export interface TransactOptions {
  /** Its group's position moves past the record or batch that its loop is on, as part of the transaction. */
  consumer?: Consumer;
}

type Step = MessageInitShape<typeof TransactRequestSchema>;

const STEP_BYTES = 256 * KiB;

function publishSteps(topic: string, records: Iterable<NewRecord>): Step[] {
  const batches: WireRecord[][] = [];
  let sizeBytes = Infinity;
  for (const given of records) {
    const record = wireRecord(given);
    if ((sizeBytes += sizeOf(record)) > STEP_BYTES) {
      batches.push([]);
      sizeBytes = sizeOf(record);
    }
    batches.at(-1)!.push(record);
  }
  return batches.map((batch) => ({ kind: { case: 'publish', value: { topic, records: batch, createTopic: true } } }));
}

export class Transactions {
  /** An id serves one transaction at a time. They are reused, since a broker remembers each for days. */
  private readonly idleIds: string[] = [];

  constructor(
    private readonly link: Link,
    private readonly idPrefix = 'weir-client-',
  ) {}

  async run(records: Readonly<Record<string, Iterable<NewRecord>>>, { consumer }: TransactOptions): Promise<void> {
    const steps = Object.entries(records).flatMap(([topic, each]) => publishSteps(topic, each));
    if (consumer) steps.push({ kind: { case: 'offsets', value: await Consumer.claimOf(consumer) } });
    if (steps.length === 0) return;
    const transactionalId = this.idleIds.pop() ?? `${this.idPrefix}${randomUUID()}`;
    steps.unshift({ kind: { case: 'start', value: { transactionalId } } });
    let isCommitSent = false;
    const attempt = async (connection: Connection, timeoutMs: number): Promise<void> => {
      const stream = connection.duplex(PublishService.method.transact, { timeoutMs });
      for (const step of steps) stream.send(step);
      const answers = stream[Symbol.asyncIterator]();
      const answer = async (): Promise<void> => {
        if ((await answers.next()).done) throw endedError();
      };
      try {
        for (let left = steps.length; left > 0; left--) await answer();
        isCommitSent = true;
        stream.send({ kind: { case: 'commit', value: {} } });
        await answer();
      } finally {
        stream.cancel();
      }
    };
    try {
      await this.link.persist(attempt, { repeats: (error) => !isCommitSent && isTransient(error) });
    } catch (error) {
      if (!(error instanceof WeirError) || !isTransient(error)) throw error;
      const kind = isCommitSent ? 'unknown-outcome' : 'retriable';
      throw new WeirError(kind, error.message, { code: error.code, cause: error });
    } finally {
      this.idleIds.push(transactionalId);
    }
  }
}
