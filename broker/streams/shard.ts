import { setMaxListeners } from 'node:events';
import type { Durability, ShardRow } from '#metadata/rows';
import { present } from '#runtime/assert';
import { retriable, type WeirError } from '#runtime/errors';
import { StreamJournal, type JournalServices } from './journal.ts';
import type { SegmentIndex } from './segment-index.ts';
import { journalStreamId, logStreamId } from './stream-ids.ts';
import { OwnedStream, type StreamOwner, type StreamServices } from './stream.ts';
import type { Shard } from './types.ts';

export interface ShardServices extends StreamServices, JournalServices {
  readonly index: SegmentIndex;
}

/** A shard from its opening to its closing: serving, then perhaps leaving, then frozen. It never goes back. */
export class OwnedShard implements Shard, StreamOwner {
  readonly id: number;
  readonly epoch: number;
  readonly kind: 'partition' | 'slot';
  readonly log: OwnedStream;
  readonly journalStream: OwnedStream;
  readonly journal: StreamJournal;
  durability: Durability = 'object';
  /** True once a hand-over has begun: no new request reaches it. */
  leaving = false;
  refusal: WeirError | undefined;
  closure: WeirError | undefined;
  private controller: AbortController | undefined;

  /** The index tracks the row's streams already. */
  constructor(row: ShardRow, services: ShardServices) {
    this.id = row.id;
    this.epoch = row.epoch;
    this.kind = row.topicId === null ? 'slot' : 'partition';
    const open = (id: number): OwnedStream =>
      new OwnedStream(id, this, present(services.index.get(id), 'a tracked stream'), services);
    this.log = open(logStreamId(row.id));
    this.journalStream = open(journalStreamId(row.id));
    this.journal = new StreamJournal(this.journalStream, services);
  }

  /** Made on first use: most of ten thousand idle partitions never need one. */
  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      setMaxListeners(0, this.controller.signal);
      if (this.closure) this.controller.abort(this.closure);
    }
    return this.controller.signal;
  }

  /** Whether a write that could be acknowledged from the WAL is still outside the bucket. */
  get hasExposedWrites(): boolean {
    return [this.log, this.journalStream].some((stream) => stream.exposedOffset > stream.committedOffset);
  }

  /** Refuses appends from now on, and resolves once all earlier ones are committed. */
  async freeze(): Promise<void> {
    this.refusal ??= retriable('NOT_LEADER_OR_FOLLOWER', `the ${this.kind} is moving to another broker`);
    await Promise.all([this.log.whenCommitted(this.log.nextOffset), this.journal.whenCommitted()]);
  }

  close(reason: WeirError): void {
    this.refusal = this.closure = reason;
    this.leaving = true;
    this.controller?.abort(reason);
    this.log.close();
    this.journalStream.close();
  }
}
