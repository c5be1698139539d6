/** What brokers ask of each other about subscriptions. */
import type { StoredRecord } from '#protocol/records';
import type { Method } from '../cluster/types.ts';
import type { LeaseEnd } from './core/lease-history.ts';
import type { Verdict } from './core/machine.ts';
import type { Delivery, PartitionQueueStats } from './types.ts';

/** The callee catches up first if its replica holds an earlier revision. */
export interface AboutSubscription {
  subscriptionId: number;
  revision: number;
}

export interface AboutQueue extends AboutSubscription {
  shardId: number;
}

/** A worker's credit, at one broker. */
export interface Demand extends AboutSubscription {
  worker: string;
  /** By default all that the broker owns. */
  partitions: readonly number[] | undefined;
  maxRecords: number;
  maxBytes: number;
  leaseMs: number | undefined;
  waitMs: number;
}

/** A dead letter's place: an offset in a partition of a dead-letter topic. */
export type LetterPlace = [shardId: number, offset: number];

export interface Revival {
  place: LetterPlace;
  /** As it was published. */
  record: StoredRecord;
}

export interface QueueReport {
  stats: PartitionQueueStats;
  warnings: string[];
}

export interface LogSpan {
  startOffset: number;
  endOffset: number;
  /** The answer to `timestamp`; the end if no record is that late. */
  timedOffset: number;
  /** Until retention by time removes the record at `offset`. */
  retentionLeftMs: number | null;
}

/** An owner gives back its permits, says what it has leased, and asks for more. */
export interface PermitRequest extends AboutSubscription {
  holder: string;
  /** Rises with each request of a holder. */
  sequence: number;
  leases: [partition: number, epoch: number, count: number][];
  unused: number;
  wanted: number;
}

export interface PermitGrant {
  permits: number;
  /** When it is worth asking again, if there were none. */
  retryMs: number;
}

/** A broker says how many workers it has. With any, it asks for the seat of a failover or exclusive subscription. */
export interface Attendance extends AboutSubscription {
  holder: string;
  workers: number;
}

/** `doubtful`: another holds it, and has gone silent. */
export type Seat = 'yours' | 'taken' | 'doubtful';

const method = <Request, Answer>(name: string): Method<Request, Answer> => ({ name: `queues.${name}` });

// To the owner of a partition.
export const TAKE = method<Demand, Delivery[]>('take');
/** Waits as `TAKE` does, and leases nothing. */
export const LOOK = method<Demand, unknown>('look');
/** Gives the verdicts that did not hold, by index. */
export const SETTLE = method<AboutQueue & { verdicts: Verdict[] }, [index: number, end: LeaseEnd][]>('settle');
/** Answers once the revision is in force, and safe. */
export const SYNC = method<AboutQueue, void>('sync');
export const REPORT = method<AboutQueue, QueueReport>('report');
export const LIST_LETTERS = method<AboutQueue & { from: LetterPlace; limit: number }, LetterPlace[]>('listLetters');
/** Gives how many it dealt with, from the first, and how many of those had not been redriven before. */
export const REVIVE = method<AboutQueue & { revivals: Revival[] }, { done: number; revived: number }>('revive');
export const SPAN = method<{ shardId: number; timestamp?: number; offset?: number }, LogSpan>('span');
/** Gives the base offset. */
export const APPEND = method<{ topicId: string; partition: number; batch: Buffer }, number>('append');
/** Gives a record, or null if it is gone, for the first of `offsets` and as many more as fit. */
export const READ = method<{ shardId: number; offsets: number[]; maxBytes: number }, (StoredRecord | null)[]>('read');

// To a coordinator.
export const PERMIT = method<PermitRequest, PermitGrant>('permit');
export const ATTEND = method<Attendance, Seat>('attend');
/** Those at brokers other than `holder`. */
export const COUNT_WORKERS = method<AboutSubscription & { holder: string }, number>('countWorkers');
export const GROUP_OFFSETS = method<{ group: string }, { topic: string; partition: number; offset: number }[]>(
  'offsets',
);
/** The groups at a broker that have committed offsets in a topic. */
export const READERS = method<{ topic: string }, string[]>('readers');
