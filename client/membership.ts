/**
 * One stream of a group consumer: what has come on it, and how far the user has got.
 *
 * Invariants: the stream is always being read, so that a revoke or a commit's answer never waits behind records; credit
 * bounds what is buffered. A position is committed only on the stream, and in the generation, that brought its records.
 */
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { Connection, Duplex } from '#proto/connection';
import {
  type ConsumeRequest_JoinSchema,
  type ConsumeRequestSchema,
  type ConsumeResponse,
  type RecordBatch,
  StreamService,
} from '#proto/generated/weir/v1/stream_pb';
import { WeirError } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { MiB } from '#runtime/sizes';
import { type Deferred, deferred } from '#runtime/waiting';
import { endedError } from './link.ts';

export type Join = MessageInitShape<typeof ConsumeRequest_JoinSchema>;

/** The window starts small, because the size of records is not known yet. */
const FIRST_WINDOW_RECORDS = 64;
const MAX_WINDOW_RECORDS = 20_000;
const WINDOW_BYTES = 8 * MiB;

export class Membership {
  /** Resolves, with why, when the stream has ended. */
  readonly ended: Promise<unknown>;
  isEnded = false;
  wasAssigned = false;
  /** The generation whose partitions are to be given up. */
  revoked: number | undefined;
  /** Counts assignments, so that the user's progress can be tied to the one that it was made in. */
  assignment = 0;
  /** Who this member is to the group, by its latest assignment. */
  identity = { memberId: '', generation: 0 };
  private readonly stream: Duplex<MessageInitShape<typeof ConsumeRequestSchema>, ConsumeResponse>;
  private readonly batches = new Queue<RecordBatch>();
  private readonly uncommitted = new Map<string, { topic: string; partition: number; offset: number }>();
  private readonly commits = new Queue<Deferred<void>>();
  private lastCommit = Promise.resolve();
  /** Records that are buffered, or that the broker may still send. */
  private granted = FIRST_WINDOW_RECORDS;
  private window = FIRST_WINDOW_RECORDS;

  constructor(
    connection: Connection,
    join: Join,
    private readonly onChange: () => void,
  ) {
    this.stream = connection.duplex(StreamService.method.consume);
    this.stream.send({ kind: { case: 'join', value: { ...join, credit: this.granted } } });
    this.ended = this.listen();
  }

  /** The next batch, for which the broker gets new credit. */
  take(): RecordBatch | undefined {
    const batch = this.batches.shift();
    if (!batch?.records.length) return batch;
    const sizeBytes = batch.records.reduce((sum, { key, value }) => sum + (key?.length ?? 0) + (value?.length ?? 0), 1);
    const fitting = Math.ceil((WINDOW_BYTES * batch.records.length) / sizeBytes);
    this.window = Math.min(fitting, this.window + batch.records.length, MAX_WINDOW_RECORDS);
    this.granted -= batch.records.length;
    this.grant();
    return batch;
  }

  /** Notes that everything before `offset` has been dealt with. */
  advance({ topic, partition }: RecordBatch, offset: number): void {
    this.uncommitted.set(`${partition} ${topic}`, { topic, partition, offset });
  }

  /** Forgets what was noted of a partition. Once it resolves, no commit of this member names the partition. */
  async withdraw({ topic, partition }: RecordBatch): Promise<void> {
    this.uncommitted.delete(`${partition} ${topic}`);
    await this.lastCommit.catch(() => undefined);
    // A commit that failed has put its positions back.
    this.uncommitted.delete(`${partition} ${topic}`);
  }

  /** Resolves once all that has been noted is safe. */
  commit(): Promise<void> {
    if (this.uncommitted.size === 0) return this.lastCommit;
    if (this.isEnded) return Promise.reject(endedError());
    const sent = [...this.uncommitted];
    this.uncommitted.clear();
    const offsets = sent.map(([, position]) => ({ ...position, offset: BigInt(position.offset) }));
    this.stream.send({ kind: { case: 'commit', value: { offsets } } });
    const { assignment } = this;
    const answer = deferred();
    this.commits.push(answer);
    const commit = answer.promise.catch((error: unknown) => {
      if (commit === this.lastCommit) this.lastCommit = Promise.resolve();
      // The next commit tries these again, unless a later one is already under way for them.
      if (assignment === this.assignment && this.commits.length === 0) {
        for (const [key, position] of sent) if (!this.uncommitted.has(key)) this.uncommitted.set(key, position);
      }
      throw error;
    });
    return (this.lastCommit = commit);
  }

  /** Answers the revoke. The last commit must have been sent. */
  release(): void {
    this.stream.send({ kind: { case: 'release', value: { generation: this.revoked } } });
    this.revoked = undefined;
    this.forgetAssignment();
  }

  /** Leaves the group, once the commits that were sent are answered. */
  async leave(timeoutMs: number): Promise<void> {
    this.stream.end();
    const impatience = setTimeout(() => this.stream.cancel(), this.wasAssigned ? timeoutMs : 0);
    await this.ended;
    clearTimeout(impatience);
  }

  private forgetAssignment(): void {
    this.assignment++;
    this.uncommitted.clear();
  }

  private grant(): void {
    const records = this.window - this.granted;
    if (records < this.window / 4) return;
    this.granted += records;
    this.stream.send({ kind: { case: 'credit', value: { records } } });
  }

  private async listen(): Promise<unknown> {
    let cause: unknown = endedError();
    try {
      for await (const { kind } of this.stream) {
        this.hear(kind);
        this.onChange();
      }
    } catch (error) {
      cause = error;
    }
    this.isEnded = true;
    for (let commit; (commit = this.commits.shift());) commit.reject(endedError());
    this.onChange();
    return cause;
  }

  private hear(kind: ConsumeResponse['kind']): void {
    if (kind.case === 'batch') {
      this.batches.push(kind.value);
    } else if (kind.case === 'assign') {
      this.wasAssigned = true;
      this.identity = { memberId: kind.value.memberId, generation: kind.value.generation };
      this.revoked = undefined;
      this.forgetAssignment();
    } else if (kind.case === 'revoke') {
      this.revoked = kind.value.generation;
      for (let batch; (batch = this.batches.shift());) this.granted -= batch.records.length;
      this.grant();
    } else if (kind.case === 'committed') {
      const { failure } = kind.value;
      const commit = this.commits.shift();
      if (!failure) commit?.resolve();
      else
        commit?.reject(
          new WeirError(failure.retriable ? 'unknown-outcome' : 'invalid', failure.message, { code: failure.name }),
        );
    }
  }
}
