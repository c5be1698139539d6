/** Carries a transaction's marker from its coordinator to the owners of its shards, and writes it there. */
import type { Method, Node } from '#broker/cluster/types';
import type { BrokerContext } from '#broker/context';
import { SLOT_WAIT_MS } from '#broker/slots/slot';
import { withTimeout } from '#broker/topics/deadline';
import type { Partition } from '#broker/topics/partition';
import type { Marker } from '#protocol/markers';
import { isTransient, kindOf, messageOf, retriable } from '#runtime/errors';
import { persist } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';

const ROUND_MS = 5000;

/** Answers with the shards in which the marker is now safe, and why the others failed. */
const WRITE: Method<{ marker: Marker; shardIds: number[] }, { done: number[]; cause: string }> = {
  name: 'transactions.mark',
};

/** What takes part in transactions on this broker. */
export interface Participants {
  openPartition(shardId: number): Promise<Partition>;
  /** Resolves once the offsets that the transaction holds in that slot are safely stored or dropped. */
  endOffsets(slotShardId: number, marker: Marker): Promise<void>;
}

/** Resolves once the marker, or the one that it repeats, is safe. */
export async function markPartition(
  { shards, runtime }: BrokerContext,
  partition: Partition,
  marker: Marker,
): Promise<void> {
  const room = shards.room('reserved', SLOT_WAIT_MS);
  if (room) await room;
  partition.appendMarker(marker, runtime.clock.nowMs());
  const { log } = partition.shard;
  await log.whenSafe(log.nextOffset);
}

export class Markers {
  constructor(
    private readonly context: BrokerContext,
    private readonly participants: Participants,
  ) {
    context.calls.handle(WRITE, ({ marker, shardIds }) => this.writeAll(marker, shardIds));
  }

  deliver(marker: Marker, shardIds: Iterable<number>, signal: AbortSignal): Promise<void> {
    const { runtime } = this.context;
    const left = new Set(shardIds);
    return persist(runtime, { name: 'delivering transaction markers', signal }, () =>
      withTimeout({ clock: runtime.clock, stop: signal, timeoutMs: ROUND_MS }, (round) =>
        this.send(marker, left, round),
      ),
    );
  }

  /** One round, which takes the shards that are done out of `left`. Rejects if any remain. */
  private async send(marker: Marker, left: Set<number>, signal: AbortSignal): Promise<void> {
    const { directory, calls } = this.context;
    const unknown: number[] = [];
    const byOwner = new Map<number, { node: Node; shardIds: number[] }>();
    for (const shardId of left) {
      const location = directory.locate(shardId);
      if (!location) unknown.push(shardId);
      if (!location?.leader) continue;
      const share = byOwner.get(location.leader.nodeId) ?? { node: location.leader, shardIds: [] };
      share.shardIds.push(shardId);
      byOwner.set(share.node.nodeId, share);
    }
    let cause = 'a partition has no live owner';
    const sending = Array.from(byOwner.values(), async ({ node, shardIds }) => {
      const answer = await abortable(calls.call(node, WRITE, { marker, shardIds }, signal), signal);
      for (const shardId of answer.done) left.delete(shardId);
      cause = answer.cause || cause;
    });
    if (unknown.length > 0) sending.push(this.dropDeleted(unknown, left, signal));
    for (const result of await Promise.allSettled(sending)) if (result.status === 'rejected') throw result.reason;
    if (left.size > 0) throw retriable('LEADER_NOT_AVAILABLE', cause);
  }

  /** A shard that a lagging replica lacks may be new. */
  private async dropDeleted(unknown: readonly number[], left: Set<number>, signal: AbortSignal): Promise<void> {
    await this.context.metadata.catchUp(signal);
    for (const shardId of unknown) if (!this.context.directory.locate(shardId)) left.delete(shardId);
  }

  private async writeAll(marker: Marker, shardIds: readonly number[]): Promise<{ done: number[]; cause: string }> {
    const answer = { done: [] as number[], cause: '' };
    const writing = shardIds.map(async (shardId) => {
      try {
        await this.write(marker, shardId);
        answer.done.push(shardId);
      } catch (error) {
        // Damage in one partition holds up the transaction, and is logged by its coordinator, until it is mended.
        if (!isTransient(error) && kindOf(error) !== 'corrupt') throw error;
        answer.cause = messageOf(error);
      }
    });
    await Promise.all(writing);
    return answer;
  }

  private async write(marker: Marker, shardId: number): Promise<void> {
    const row = this.context.metadata.view.shards.get(shardId);
    if (!row) throw retriable('NOT_LEADER_OR_FOLLOWER', `this broker does not know shard ${shardId}`);
    if (row.topicId === null) return this.participants.endOffsets(shardId, marker);
    return markPartition(this.context, await this.participants.openPartition(shardId), marker);
  }
}
