import type { Delivery } from '#proto/generated/weir/v1/queue_pb';
import { checkWhole } from './arguments.ts';
import { StoredRecord } from './records.ts';

/** One delivery of a record to a worker. */
export class Job extends StoredRecord {
  /** Names the record in its subscription, and stays the same through retries and redrive: a key for idempotence. */
  readonly id: string;
  /** From 1. A redrive starts the count again. */
  readonly attempt: number;
  readonly priority: number;
  /** Opaque. It settles this delivery and no other. */
  readonly lease: string;
  #controller: AbortController | undefined;

  constructor(topic: string, delivery: Delivery) {
    super(topic, delivery.partition, delivery);
    this.id = delivery.id;
    this.attempt = delivery.attempt;
    this.priority = delivery.priority;
    this.lease = delivery.lease;
  }

  /** Aborts when the work is no longer wanted: the lease is lost, or the worker has stopped waiting for it to end. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  /** For the worker. */
  static abort(job: Job, reason: unknown): void {
    (job.#controller ??= new AbortController()).abort(reason);
  }
}

/** Thrown by a handler for a job that can never succeed. It becomes a dead letter at once. */
export class RejectJob extends Error {
  override readonly name = 'RejectJob';
}

/** Thrown by a handler to choose when the job comes back, in place of the subscription's backoff. The attempt counts. */
export class RetryJob extends Error {
  override readonly name = 'RetryJob';
  readonly delayMs: number;

  constructor(message: string, options: ErrorOptions & { delayMs: number }) {
    super(message, options);
    this.delayMs = checkWhole('delayMs', Math.ceil(options.delayMs));
  }
}
