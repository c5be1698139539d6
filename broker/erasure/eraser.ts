/**
 * This broker's part in the erasures that the metadata lists.
 *
 * Every step can be repeated, and is recorded only once it is durable. So whoever owns a partition next, after a crash or
 * a move, carries on.
 */
import type { ErasureRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { type ErasureRule, catchesAny } from '#protocol/sieve';
import { kindOf, messageOf } from '#runtime/errors';
import { Condition, abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import { ORIGIN_TOPIC_HEADER } from '../queues/dead-letter.ts';
import { journalStreamId, logStreamId } from '../streams/stream-ids.ts';
import { scaleOf } from '../streams/upkeep/policy.ts';
import type { Partition } from '../topics/partition.ts';
import { nextStage } from './stages.ts';

const PARTITIONS_AT_ONCE = 1000;

export interface EraserParts {
  incarnationId: number;
  open: (shardId: number) => Promise<Partition>;
  /** Leaves nothing on this broker's disk or in its caches that has left the index. */
  scrub: (signal: AbortSignal) => Promise<void>;
}

type Revision = (row: ErasureRow, view: View) => Partial<ErasureRow> | undefined;

export class Eraser {
  /** Erasures that met damage here, and when to try them again. */
  private readonly retryAtMs = new Map<number, number>();
  readonly stop: () => void;

  constructor(
    private readonly context: BrokerContext,
    private readonly parts: EraserParts,
  ) {
    const { metadata, bucketWork, tuning } = context;
    const changed = new Condition();
    this.stop = metadata.onChange((changes) => {
      if (changes.some(({ table }) => table === 'erasures')) changed.notify();
    });
    const duty = (name: string, work: (signal: AbortSignal) => Promise<void>): void =>
      bucketWork.every(name, tuning.upkeepIntervalMs / 20, async (signal) => {
        await changed.until(() => this.unfinished().length > 0, signal);
        await work(signal);
      });
    duty('advancing erasures', (signal) => this.advance(signal));
    duty('erasing records', (signal) => this.eraseRecords(signal));
    duty('scrubbing the disk', (signal) => this.scrubDisk(signal));
    duty('deleting erased objects', (signal) => this.emptyBucket(signal));
  }

  unfinished(): ErasureRow[] {
    return [...this.context.metadata.view.erasures.all()].filter(({ stage }) => stage !== 'done');
  }

  /** Fixes where an erasure ends in each partition as soon as it is seen, so that it spares what is written later. */
  private async advance(signal: AbortSignal): Promise<void> {
    const { shards, metadata } = this.context;
    const revise: Revision = (row, view) => {
      if (!row.targets.some(({ shardId, endOffset }) => endOffset === null && shards.get(shardId))) {
        return nextStage(row, view);
      }
      const targets = row.targets.map(({ shardId, endOffset }) => {
        return { shardId, endOffset: endOffset ?? shards.get(shardId)?.log.safeOffset ?? null };
      });
      return { targets };
    };
    for (const row of this.unfinished()) if (revise(row, metadata.view)) await this.revise([row], revise, signal);
  }

  private async eraseRecords(signal: AbortSignal): Promise<void> {
    const { runtime, tuning } = this.context;
    for (const { id } of this.unfinished()) {
      if (runtime.clock.monotonicMs() < (this.retryAtMs.get(id) ?? 0)) continue;
      this.retryAtMs.delete(id);
      const row = this.context.metadata.view.erasures.get(id);
      try {
        if (row) await this.eraseOwn(row, signal);
      } catch (error) {
        if (kindOf(error) !== 'corrupt') throw error;
        this.retryAtMs.set(id, runtime.clock.monotonicMs() + scaleOf(tuning).mergeAgeMs);
        await this.revise([{ id }], () => ({ problem: messageOf(error) }), signal);
        throw error;
      }
    }
  }

  private async eraseOwn(row: ErasureRow, signal: AbortSignal): Promise<void> {
    const { shards, bucketWork } = this.context;
    const own = row.targets.filter(({ shardId, endOffset }) => endOffset !== null && shards.get(shardId));
    if (own.length === 0) return;
    const preparing = own.slice(0, PARTITIONS_AT_ONCE).map(async (target) => {
      const partition = await this.parts.open(target.shardId);
      // The log is shorter than it was only after an accepted loss.
      const endOffset = Math.min(target.endOffset!, partition.shard.log.safeOffset);
      await partition.prepareRemoval(endOffset);
      return { partition, endOffset };
    });
    const ready = await abortable(Promise.all(preparing), signal);
    const spans = new Map(
      ready.map(({ partition, endOffset }) => [logStreamId(partition.shard.id), { startOffset: 0, endOffset }]),
    );
    const rule = ruleOf(row);
    await bucketWork.sift(spans, {
      sieveOf: (streamId, { startOffset }) => {
        const span = spans.get(streamId);
        return span && startOffset < span.endOffset ? { ...span, rule } : undefined;
      },
      onSwap: (draft, view, removedRecords) =>
        draftRevision(draft, view, row.id, ({ erasedRecords }) => ({ erasedRecords: erasedRecords + removedRecords })),
    });
    await this.eraseCopies(ready, rule, signal);
    // A partition that has moved meanwhile stays listed, since its new owner may have cached the records.
    const finish: Revision = ({ targets }) => {
      const done = new Set(ready.flatMap(({ partition: { shard } }) => (shard.signal.aborted ? [] : shard.id)));
      return { targets: targets.filter(({ shardId }) => !done.has(shardId)), problem: null };
    };
    await this.revise([row], finish, signal);
  }

  /** Queues cache records, and carry a few in their journals. */
  private async eraseCopies(
    ready: readonly { partition: Partition; endOffset: number }[],
    rule: ErasureRule,
    signal: AbortSignal,
  ): Promise<void> {
    const { metadata, bucketWork } = this.context;
    const erasing = ready.map(async ({ partition, endOffset }) => {
      partition.recordsRemoved();
      await partition.eraseCopies((batch) => catchesAny(batch, { startOffset: 0, endOffset, rule }));
      const { id } = partition.shard;
      return [
        journalStreamId(id),
        { startOffset: 0, endOffset: metadata.view.shards.get(id)?.journalStart ?? 0 },
      ] as const;
    });
    await bucketWork.sift(new Map(await abortable(Promise.all(erasing), signal)), { sieveOf: () => undefined });
  }

  private async scrubDisk(signal: AbortSignal): Promise<void> {
    const { bucketWork, directory } = this.context;
    const { incarnationId, scrub } = this.parts;
    const due = this.unfinished().filter(
      ({ stage, scrubbedBy }) => stage === 'disks' && !scrubbedBy.includes(incarnationId),
    );
    if (due.length === 0) return;
    await bucketWork.whenRewritten();
    await scrub(signal);
    const finish: Revision = (row) => ({
      scrubbedBy: [...row.scrubbedBy, incarnationId],
      unscrubbedNodeIds: row.unscrubbedNodeIds.filter((nodeId) => nodeId !== directory.self.nodeId),
    });
    await this.revise(due, finish, signal);
  }

  private async emptyBucket(signal: AbortSignal): Promise<void> {
    const { bucketWork, runtime } = this.context;
    const due = this.unfinished().filter(({ stage }) => stage === 'bucket');
    if (due.length === 0 || !bucketWork.isCollector()) return;
    await bucketWork.whenCollected();
    await this.revise(due, () => ({ stage: 'done' }), signal);
    for (const { id, topics, erasedRecords } of due) runtime.log.info({ id, topics, erasedRecords }, 'erased a key');
  }

  private revise(rows: readonly { id: number }[], revision: Revision, signal: AbortSignal): Promise<void> {
    return this.context.metadata.change(
      (draft, view) => rows.forEach(({ id }) => draftRevision(draft, view, id, revision)),
      { signal },
    );
  }
}

function draftRevision(draft: Draft, view: View, id: number, revision: Revision): void {
  const row = view.erasures.get(id);
  const fields = row && revision(row, view);
  if (fields) draft.patch('erasures', [id], fields);
}

/** A dead-letter topic may serve several topics, and the same key in another one's letters is somebody else's. */
function ruleOf({ stage, topics, salt, keyDigest }: ErasureRow): ErasureRule {
  const only = stage === 'dead-letters' ? { header: ORIGIN_TOPIC_HEADER, values: topics } : undefined;
  return {
    kind: 'erasure',
    salt: Buffer.from(salt, 'hex'),
    keyDigest: Buffer.from(keyDigest, 'hex').toString('binary'),
    only,
  };
}
