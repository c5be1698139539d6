import type { TopicRow } from '#metadata/rows';
import type { Tasks } from '#runtime/tasks';
import type { BrokerContext } from '#broker/context';
import type { Shard } from '#broker/streams/types';
import type { CommittedLog } from '#broker/topics/committed-log';
import type { Catalog } from '../catalog.ts';
import type { Router } from '../router.ts';
import type { PartitionQueue } from './partition-queue.ts';
import type { RecordSource, SpanCache } from './record-source.ts';

/** What all the queues of one broker share. */
export interface QueueServices {
  readonly context: BrokerContext;
  readonly tasks: Tasks;
  readonly catalog: Catalog;
  readonly router: Router;
  readonly cache: SpanCache;
  /** The size of all ledgers, and how many records they have parked. */
  readonly memory: { usedBytes: number; parkedRecords: number };
  /** This start of this broker, among coordinators. */
  readonly holder: string;
  opened(queue: PartitionQueue): void;
}

/** An open partition, as the queues on it see it. */
export interface Site {
  readonly services: QueueServices;
  readonly shard: Shard;
  readonly committed: CommittedLog;
  readonly partition: number;
  /** The last that was known, if the topic has been deleted. */
  readonly topic: TopicRow;
  readonly source: RecordSource;
  /** Records below it are safe, and in no open transaction. */
  readonly stableOffset: number;
  /** The log holds what is at or above it, and has not been asked to drop that. */
  readonly keptOffset: number;
  /** Whether the WAL is too full for the changes made so far. Make no more that can wait. */
  readonly isHeldBack: boolean;
  /** Commits in a while, unless someone has by then. */
  commitSoon(): void;
  /** Journals the deltas of all queues, and resolves once they are safe. */
  commit(): Promise<void>;
}
