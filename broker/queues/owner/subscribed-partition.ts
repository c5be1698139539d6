/**
 * The subscriptions of one open partition, and their section of its journal.
 *
 * - There is a queue for each subscription that the replica has on the topic, from `start` until the hand-over.
 * - A ledger is the journal's entries plus its machine's undrained deltas.
 */
import { NO_BYTES } from '#protocol/api';
import type { TopicRow } from '#metadata/rows';
import { recordCountOf } from '#protocol/batch-header';
import { type WeirError, invalid } from '#runtime/errors';
import { type JournalSection, SECTIONS, type Shard } from '#broker/streams/types';
import type { CommittedLog } from '#broker/topics/committed-log';
import { notLeader } from '#broker/topics/lookup';
import { asRefusal } from '#broker/topics/outcome';
import type { Attachment, Partition } from '#broker/topics/partition';
import { settingsOf } from '#broker/topics/topic-configs';
import { type Delta, Op } from '../core/deltas.ts';
import { EntryDecoder, encodeDeltas, encodeDrop } from '../core/entries.ts';
import { Ledger } from '../core/ledger.ts';
import { PartitionQueue } from './partition-queue.ts';
import { RecordSource } from './record-source.ts';
import type { QueueServices, Site } from './site.ts';

const ROOM_WAIT_MS = 10_000;
/** Changes that nobody waits for, such as the scan's, ride with the next commit or go after this. */
const LAZY_COMMIT_MS = 50;
const DEAD_COPIES_MS = 3_600_000;

export class SubscribedPartition implements Attachment, Site, JournalSection {
  readonly id = SECTIONS.queues;
  readonly section: JournalSection = this;
  readonly source: RecordSource;
  readonly partition: number;
  readonly queues = new Map<number, PartitionQueue>();
  /** The highest offset that the log has been asked to trim to, for having been finished. */
  releasedOffset = 0;
  host!: Partition;

  private lastTopic: TopicRow;
  private readonly ledgers = new Map<number, Ledger>();
  private readonly decoder = new EntryDecoder();
  private dropped: number[] = [];
  /** The carried records in the journal since its last checkpoint, finished or not, and when to free the finished. */
  private journalledCopies = 0;
  private renewAtMs: number | undefined;
  private state: 'opening' | 'serving' | 'closed' = 'opening';
  private waitingForRoom: Promise<void> | undefined;
  private writeFailure: WeirError | undefined;
  private isCommitDue = false;
  private unwatch: (() => void) | undefined;

  constructor(
    readonly services: QueueServices,
    readonly shard: Shard,
    readonly committed: CommittedLog,
    private readonly onSubscribed: (partition: SubscribedPartition) => void,
  ) {
    const { view } = services.context.metadata;
    const row = view.shards.get(shard.id);
    const topic = view.topics.get(row?.topicId ?? '');
    if (!row || !topic) throw notLeader();
    this.partition = row.number;
    this.lastTopic = topic;
    this.source = new RecordSource(shard.log, committed, services.cache);
  }

  get topic(): TopicRow {
    return (this.lastTopic = this.services.context.metadata.view.topics.get(this.lastTopic.id) ?? this.lastTopic);
  }

  get closed(): boolean {
    return this.state === 'closed';
  }

  get stableOffset(): number {
    return this.committed.stableOffset;
  }

  get keptOffset(): number {
    return Math.max(this.shard.log.startOffset, this.releasedOffset);
  }

  get isHeldBack(): boolean {
    return this.waitingForRoom !== undefined;
  }

  replay(part: Buffer): void {
    const entry = this.decoder.decode(part);
    if (!entry) return;
    const [subscriptionId, deltas] = entry;
    if (!deltas) return void this.ledgers.delete(subscriptionId);
    const ledger = this.ledgerOf(subscriptionId);
    for (const delta of this.countingCopies(deltas)) ledger.apply(delta);
  }

  *checkpoint(): Iterable<Buffer> {
    for (const queue of this.queues.values()) queue.machine.drain();
    this.journalledCopies = this.carriedCount;
    for (const [subscriptionId, ledger] of this.ledgers) yield* encodeDeltas(subscriptionId, ledger.checkpoint());
  }

  start(host: Partition): Promise<void> {
    this.shard.signal.throwIfAborted();
    this.host = host;
    this.state = 'serving';
    this.follow();
    return Promise.resolve();
  }

  /** Refuses a batch while a subscription is `weir.max.backlog` behind. */
  admit(batch: Buffer): void {
    if (this.queues.size === 0) return;
    const { topic } = this;
    const { maxBacklog } = settingsOf(topic);
    if (maxBacklog === Infinity) return;
    for (const { unfinished, row } of this.queues.values()) {
      // A batch that is larger than the limit gets into an empty queue, or it never would.
      if (unfinished === 0 || unfinished + recordCountOf(batch) <= maxBacklog) continue;
      const state = `the subscription ${row.name} has ${unfinished} unfinished records in partition ${this.partition}`;
      throw invalid(
        'POLICY_VIOLATION',
        `The backlog of ${topic.name} is full: ${state}; weir.max.backlog is ${maxBacklog}`,
      );
    }
  }

  recordsRemoved(): void {
    this.source.forgetAll();
  }

  async erase(isErased: (batch: Buffer) => boolean): Promise<void> {
    if (this.closed) throw notLeader();
    for (const queue of this.queues.values()) {
      for (const [offset, batch] of [...queue.ledger.backlog.carried]) {
        if (isErased(batch)) queue.machine.emit([Op.carry, offset, NO_BYTES]);
      }
      queue.wake();
    }
    await this.commit();
    await (this.hasDeadCopies ? this.shard.journal.renew() : this.shard.journal.whenCommitted());
  }

  async handOver(): Promise<void> {
    if (this.state !== 'serving') return;
    this.close();
    if (this.hasPending) await this.commit();
  }

  /** Brings the queues in line with the replica. */
  follow(): void {
    if (this.state !== 'serving') return;
    const { catalog, context } = this.services;
    for (const subscriptionId of this.ledgers.keys()) {
      if (context.metadata.view.subscriptions.get(subscriptionId)?.topicId === this.topic.id) continue;
      this.queues.get(subscriptionId)?.close();
      this.queues.delete(subscriptionId);
      this.ledgers.delete(subscriptionId);
      this.dropped.push(subscriptionId);
      this.commitSoon();
    }
    for (const row of catalog.ofTopic(this.topic.id)) {
      const known = this.queues.get(row.id);
      if (known) {
        if (known.row !== row) known.follow(row);
        continue;
      }
      this.unwatch ??= this.watchLog();
      const queue = new PartitionQueue(this, row, this.ledgerOf(row.id));
      this.queues.set(row.id, queue);
      this.services.opened(queue);
    }
  }

  async commit(): Promise<void> {
    if (this.writeFailure) throw this.writeFailure;
    if (this.hasPending && !this.waitingForRoom) {
      const room = this.services.context.shards.room('reserved', ROOM_WAIT_MS);
      if (!room) this.write();
      else this.waitingForRoom = this.writeOnce(room);
    }
    if (this.waitingForRoom) await this.waitingForRoom;
    await this.shard.journal.whenSafe();
  }

  commitSoon(): void {
    if (this.isCommitDue) return;
    this.isCommitDue = true;
    const { context, tasks } = this.services;
    context.runtime.clock.after(LAZY_COMMIT_MS, () => {
      this.isCommitDue = false;
      // What fails stays pending, for the next tick.
      if (this.hasPending && !this.closed)
        tasks.spawn('journalling subscriptions', () => this.commit().catch(asRefusal));
    });
  }

  tick(): void {
    let neededOffset = Infinity;
    for (const queue of this.queues.values()) {
      queue.tick();
      neededOffset = Math.min(neededOffset, queue.ledger.cursor, queue.ledger.backlog.unfinished.first);
    }
    this.source.forgetBelow(neededOffset);
    this.freeDeadCopies();
    if (this.hasPending) this.commitSoon();
  }

  close(): void {
    this.state = 'closed';
    this.unwatch?.();
    for (const queue of this.queues.values()) queue.close();
    this.source.forgetBelow(Infinity);
  }

  private get hasPending(): boolean {
    for (const { machine } of this.queues.values()) if (machine.undrained > 0) return true;
    return this.dropped.length > 0;
  }

  private get carriedCount(): number {
    return [...this.ledgers.values()].reduce((count, { backlog }) => count + backlog.carried.size, 0);
  }

  private get hasDeadCopies(): boolean {
    return this.journalledCopies > 0 && this.journalledCopies > this.carriedCount;
  }

  private countingCopies<Deltas extends readonly Delta[]>(deltas: Deltas): Deltas {
    for (const delta of deltas) if (delta[0] === Op.carry) this.journalledCopies++;
    return deltas;
  }

  /** A quiet journal would keep the bytes of finished records for ever. */
  private freeDeadCopies(): void {
    if (this.closed || !this.hasDeadCopies) return void (this.renewAtMs = undefined);
    const { context, tasks } = this.services;
    const nowMs = context.runtime.clock.monotonicMs();
    if (nowMs < (this.renewAtMs ??= nowMs + DEAD_COPIES_MS)) return;
    this.renewAtMs = undefined;
    tasks.spawn('renewing a journal', () => this.shard.journal.renew());
  }

  private ledgerOf(subscriptionId: number): Ledger {
    if (!this.ledgers.has(subscriptionId)) this.ledgers.set(subscriptionId, new Ledger());
    return this.ledgers.get(subscriptionId)!;
  }

  private watchLog(): () => void {
    const { shard } = this;
    this.onSubscribed(this);
    return shard.log.watch(() => {
      if (shard.signal.aborted) this.close();
      else for (const queue of this.queues.values()) queue.wake();
    });
  }

  private async writeOnce(room: Promise<void>): Promise<void> {
    try {
      await room;
      this.write();
    } finally {
      this.waitingForRoom = undefined;
      for (const queue of this.queues.values()) queue.wake();
    }
  }

  private write(): void {
    const entries = this.dropped.flatMap((subscriptionId) => [...encodeDrop(subscriptionId)]);
    for (const { row, machine } of this.queues.values())
      for (const part of encodeDeltas(row.id, this.countingCopies(machine.drain()))) entries.push(part);
    try {
      this.shard.journal.append(this, ...entries);
    } catch (error) {
      // The shard takes no more writes. Memory is ahead of the journal for good, so every later commit fails too.
      throw (this.writeFailure = asRefusal(error));
    }
    this.dropped = [];
  }
}
