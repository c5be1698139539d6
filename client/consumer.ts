/** Reads as a member of a consumer group. Delivery is at least once: only what the loop has moved past is committed. */
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { TransactRequest_OffsetsSchema } from '#proto/generated/weir/v1/publish_pb';
import type { RecordBatch } from '#proto/generated/weir/v1/stream_pb';
import { messageOf, WeirError } from '#runtime/errors';
import { Condition } from '#runtime/waiting';
import { badArgument, checkWhole, MAX_INT32, wirePosition } from './arguments.ts';
import { Backoff, type Link } from './link.ts';
import { type Join, Membership } from './membership.ts';
import { recordsOf, type StoredRecord } from './records.ts';

export interface ConsumerOptions {
  group: string;
  /** Where to start in a partition for which the group has committed nothing. 'earliest' by default. */
  from?: 'earliest' | 'latest' | Date;
  /** How often progress is committed. 1 s by default. It also is at a rebalance, and when the loop ends. */
  commitIntervalMs?: number;
  /** How long a rebalance waits for the loop's body to end. 1 minute by default. */
  releaseTimeoutMs?: number;
  /** Shown in descriptions of the group. */
  clientId?: string;
  /** Also gives the records of open and aborted transactions. */
  readUncommitted?: boolean;
  /** Told what the consumer rides out: a failed commit, a broken connection. By default it goes to stderr. */
  onError?: (error: unknown) => void;
}

/** A batch that the loop is in. `offset` follows what the loop has been given. */
interface Turn {
  readonly member: Membership;
  readonly assignment: number;
  readonly batch: RecordBatch;
  offset: number;
  /** What the loop has moved past, unless that has been noted already. */
  doneOffset?: number;
}

/**
 * To be iterated once, by record or by batch. A record counts as dealt with when the loop asks for the next. So the one
 * at which a loop throws or breaks is delivered again; to end a loop after its record, call `stop()`.
 */
export class Consumer implements AsyncIterable<StoredRecord> {
  private readonly join: Join;
  private readonly commitIntervalMs: number;
  private readonly onError: (error: unknown) => void;
  private readonly changed = new Condition();
  private readonly never = new AbortController().signal;
  private readonly stopping = new AbortController();
  private turn: Turn | undefined;
  private member: Membership | undefined;
  private isUsed = false;

  constructor(
    private readonly link: Link,
    topics: readonly string[],
    options: ConsumerOptions,
    private readonly loop: { started(): void; ended(): void },
  ) {
    const { group, clientId = 'weir-client', readUncommitted } = options ?? {};
    if (typeof group !== 'string') throw badArgument('a consumer needs a group; to read without one, use read()');
    const releaseTimeoutMs = checkWhole('releaseTimeoutMs', options.releaseTimeoutMs, 1, MAX_INT32) ?? 60_000;
    const from = wirePosition(options.from);
    this.join = { group, topics: [...topics], from, clientId, releaseTimeoutMs, readUncommitted };
    this.commitIntervalMs = checkWhole('commitIntervalMs', options.commitIntervalMs, 1, MAX_INT32) ?? 1000;
    this.onError = options.onError ?? ((error) => console.error('%s', `weir: group ${group}: ${messageOf(error)}`));
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<StoredRecord> {
    turns: for await (const turn of this.turns()) {
      for (const record of recordsOf(turn.batch)) {
        if (this.stopping.signal.aborted || turn.member.revoked !== undefined || !holds(turn)) continue turns;
        turn.offset = record.offset + 1;
        yield record;
        turn.doneOffset = turn.offset;
      }
      turn.doneOffset = Number(turn.batch.nextOffset);
    }
  }

  /** Consecutive records of one partition at a time. A batch counts as dealt with when the loop asks for the next. */
  async *batches(): AsyncGenerator<StoredRecord[]> {
    for await (const turn of this.turns()) {
      turn.offset = Number(turn.batch.nextOffset);
      if (turn.batch.records.length > 0) yield recordsOf(turn.batch);
      turn.doneOffset = turn.offset;
    }
  }

  /** Commits all that the loop has been given, the record that it is on included. Resolves once that is safe. */
  async commit(): Promise<void> {
    const { turn } = this;
    if (turn) checkHeld(turn);
    if (turn && turn.offset >= 0) turn.doneOffset = turn.offset;
    await this.commitDone();
  }

  /** Ends the loop after the record that it is on. The loop then commits, and leaves the group. */
  stop(): void {
    this.stopping.abort();
    this.changed.notify();
  }

  /** For a transaction: the position after what the loop is on, and who may set it. */
  static async claimOf({ turn, join }: Consumer): Promise<MessageInitShape<typeof TransactRequest_OffsetsSchema>> {
    if (!turn || turn.offset < 0) throw badArgument("a transaction takes a consumer only inside that consumer's loop");
    // A plain commit of an earlier position must not land after the transaction's, which it would undo.
    turn.doneOffset = undefined;
    await turn.member.withdraw(turn.batch);
    checkHeld(turn);
    const { topic, partition } = turn.batch;
    return { group: join.group, ...turn.member.identity, offsets: [{ topic, partition, offset: BigInt(turn.offset) }] };
  }

  private noteProgress(): void {
    const { turn } = this;
    if (turn?.doneOffset === undefined) return;
    if (turn.assignment === turn.member.assignment) turn.member.advance(turn.batch, turn.doneOffset);
    turn.doneOffset = undefined;
  }

  private async commitDone(): Promise<void> {
    this.noteProgress();
    await this.member?.commit();
  }

  private async *turns(): AsyncGenerator<Turn> {
    if (this.isUsed) throw badArgument('a consumer can be iterated only once');
    this.isUsed = true;
    this.loop.started();
    const timer = setInterval(() => {
      if (!this.member?.isEnded) this.commitDone().catch(this.onError);
    }, this.commitIntervalMs);
    const backoff = new Backoff();
    let isReported = false;
    try {
      while (!this.stopping.signal.aborted) {
        const { connection } = this.link;
        const member = new Membership(connection, this.join, () => this.changed.notify());
        this.member = member;
        yield* this.turnsOf(member);
        if (!member.isEnded) break;
        this.member = undefined;
        if (member.wasAssigned) {
          this.link.answered();
          backoff.reset();
          isReported = false;
        }
        const error = this.link.failed(connection, await member.ended);
        if (!this.link.mayPass(error)) throw error;
        if (!isReported) this.onError(error);
        isReported = true;
        await backoff.pause(this.stopping.signal);
      }
    } finally {
      clearInterval(timer);
      await Promise.all([this.commitDone().catch(this.onError), this.member?.leave(this.link.timeoutMs)]);
      this.turn = this.member = undefined;
      this.loop.ended();
    }
  }

  private async *turnsOf(member: Membership): AsyncGenerator<Turn> {
    while (!member.isEnded && !this.stopping.signal.aborted) {
      if (member.revoked !== undefined) {
        member.commit().catch(this.onError);
        member.release();
      }
      const batch = member.take();
      if (!batch) {
        await this.changed.next(this.never);
        continue;
      }
      yield (this.turn = { member, assignment: member.assignment, batch, offset: -1 });
      this.noteProgress();
      this.turn = undefined;
    }
  }
}

function holds({ member, assignment }: Turn): boolean {
  return !member.isEnded && assignment === member.assignment;
}

function checkHeld(turn: Turn): void {
  if (holds(turn)) return;
  const message = 'the partition has been taken away, so its last records will be delivered again';
  throw new WeirError('invalid', message, { code: 'REBALANCE_IN_PROGRESS' });
}
