/**
 * Keeps a new producer's pipelined batches in order.
 *
 * A partition takes any first sequence from a producer that it does not know. If the first batch is turned away for a
 * passing reason (the partition is opening, the WAL is full) and the second gets in, the first can never be written.
 * So the broker remembers such a refusal for a while, and turns later batches away until that one has been sent again.
 */
import { baseSequenceOf, isWholeBatch, producerEpochOf, producerIdOf } from '#protocol/batch-header';
import { invalid } from '#runtime/errors';
import { CROWDED_PRODUCER_EXPIRY_MS, MAX_REMEMBERED_REFUSALS, MAX_TOPIC_NAME_LENGTH } from './limits.ts';
import type { PartitionRef } from './lookup.ts';
import { isNumbered } from './numbered-producers.ts';

function keyOf({ topic, partition }: PartitionRef, batch: Buffer): string {
  const name = typeof topic === 'string' ? topic.slice(0, MAX_TOPIC_NAME_LENGTH) : topic.id;
  return `${producerIdOf(batch)} ${producerEpochOf(batch)} ${partition} ${name}`;
}

export class RefusedSequences {
  /** Oldest first. */
  private readonly refusals = new Map<string, { sequence: number; atMs: number }>();

  note(ref: PartitionRef, batch: Buffer, nowMs: number): void {
    if (!isWholeBatch(batch) || producerIdOf(batch) < 0 || isNumbered(producerIdOf(batch))) return;
    const key = keyOf(ref, batch);
    const sequence = baseSequenceOf(batch);
    if (sequence > this.refusedSequence(key, nowMs)) return;
    this.refusals.delete(key);
    this.refusals.set(key, { sequence, atMs: nowMs });
    if (this.refusals.size > MAX_REMEMBERED_REFUSALS) this.refusals.delete(this.refusals.keys().next().value!);
  }

  /** For a batch whose producer the partition does not know. Throws if it would overtake a refused one. */
  check(ref: PartitionRef, batch: Buffer, nowMs: number): void {
    const key = keyOf(ref, batch);
    const refused = this.refusedSequence(key, nowMs);
    const sequence = baseSequenceOf(batch);
    if (sequence <= refused) return void this.refusals.delete(key);
    const message = `Producer ${producerIdOf(batch)} sent sequence ${sequence}; ${refused} is next`;
    throw invalid('OUT_OF_ORDER_SEQUENCE_NUMBER', message);
  }

  private refusedSequence(key: string, nowMs: number): number {
    const refusal = this.refusals.get(key);
    return refusal && nowMs - refusal.atMs < CROWDED_PRODUCER_EXPIRY_MS ? refusal.sequence : Infinity;
  }
}
