/**
 * The offsets that open transactions hold for the groups of one slot, and their journal section.
 *
 * - Offsets are staged only under a transaction number that no marker here has reached, so their marker is to come.
 * - A commit journals the groups' new offsets before the end of the transaction. If only the former survive, the marker
 *   was never confirmed, and comes again.
 *
 * An entry is a version, a kind, a producer id and a transaction number, then a group id and offsets, or a time.
 */
import type { Slot, SlotState } from '#broker/slots/slot';
import { SECTIONS } from '#broker/streams/types';
import { PRODUCER_EXPIRY_MS } from '#broker/topics/limits';
import type { Marker } from '#protocol/markers';
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import type { Clock } from '#runtime/clock';
import { invalid } from '#runtime/errors';
import type { Coordinator } from './coordinator.ts';
import { readOffset, writeOffset } from './entries.ts';
import { MAX_COMMIT_BYTES, MAX_PENDING_OFFSETS_BYTES } from './limits.ts';
import { type GivenOffset, Offsets, type StoredOffset } from './offsets.ts';
import type { MemberClaim, PartitionPosition } from './types.ts';

const VERSION = 1;
/** These numbers are stored. */
const STAGED = 1;
const ENDED = 2;
const GROUP_OVERHEAD_BYTES = 256;

export interface StagedCommit {
  readonly claim: MemberClaim;
  readonly positions: readonly PartitionPosition[];
  readonly producerId: number;
  readonly admit: (slotShardId: number) => Promise<number>;
}

/** `isUnstable`: an open transaction may yet change it, so a consumer that wants no repeats asks again. */
export type FetchedPosition = PartitionPosition & { readonly isDenied?: boolean; readonly isUnstable?: boolean };

interface TransactionKey {
  readonly producerId: number;
  readonly number: number;
}

interface Staging<Offset = StoredOffset> extends TransactionKey {
  readonly groupId: string;
  readonly offsets: readonly Offset[];
}

function startEntry(kind: number, { producerId, number }: TransactionKey): Writer {
  return new Writer().int8(VERSION).int8(kind).int64(producerId).int64(number);
}

function encodeStaged(staging: Staging): Buffer {
  return startEntry(STAGED, staging)
    .compactString(staging.groupId)
    .compactArray(staging.offsets, writeOffset)
    .toBuffer();
}

function encodeEnded(key: TransactionKey, atMs: number): Buffer {
  return startEntry(ENDED, key).int64(atMs).toBuffer();
}

function groupBytes(groupId: string): number {
  return GROUP_OVERHEAD_BYTES + Buffer.byteLength(groupId);
}

export class PendingOffsets implements SlotState {
  readonly id = SECTIONS.pendingOffsets;
  /** By producer id. */
  private readonly open = new Map<number, { number: number; groups: Map<string, Offsets> }>();
  private readonly byGroup = new Map<string, Set<Offsets>>();
  /** Each producer's newest marker, oldest first. */
  private readonly ended = new Map<number, { number: number; atMs: number }>();
  private sizeBytes = 0;

  constructor(
    private readonly clock: Clock,
    private readonly slot: Slot,
    readonly coordinator: Coordinator,
  ) {}

  replay(entry: Buffer): void {
    const reader = Reader.ofStored(entry, 'an entry of transactional offsets');
    const version = reader.uint8();
    if (version !== VERSION) throw reader.malformed(`format version ${version}; this release reads ${VERSION}`);
    const kind = reader.uint8();
    const key = { producerId: reader.int64(), number: reader.int64() };
    if (kind === STAGED)
      this.add({ ...key, groupId: reader.compactString(), offsets: reader.compactArray(readOffset) });
    else if (kind === ENDED) this.close(key, reader.int64());
    else throw reader.malformed(`the unknown kind ${kind}`);
  }

  *checkpoint(): Iterable<Buffer> {
    for (const [producerId, { number, atMs }] of this.ended) yield encodeEnded({ producerId, number }, atMs);
    for (const [producerId, { number, groups }] of this.open) {
      for (const [groupId, offsets] of groups)
        yield encodeStaged({ producerId, number, groupId, offsets: offsets.all() });
    }
  }

  start(): void {}

  get shardId(): number {
    return this.slot.shardId;
  }

  /** A copy of all that open transactions hold for the group. Take it in the turn in which its offsets are read. */
  unstableOffsets(groupId: string): Offsets {
    const unstable = new Offsets();
    for (const held of this.byGroup.get(groupId) ?? []) for (const offset of held.all()) unstable.put(offset);
    return unstable;
  }

  stage(given: Staging<GivenOffset>, claim: MemberClaim): Promise<void> {
    const { producerId, groupId, offsets } = given;
    return this.slot.write(() => {
      if (this.isOver(given)) throw invalid('INVALID_PRODUCER_EPOCH', 'the transaction has ended');
      this.coordinator.checkTransactionalCommit(groupId, claim, offsets);
      if (offsets.length === 0) return;
      const held = this.open.get(producerId)?.groups.get(groupId) ?? new Offsets();
      const growthBytes = held.growthBytes(offsets);
      if (held.sizeBytes + growthBytes > MAX_COMMIT_BYTES) {
        throw invalid(
          'INVALID_COMMIT_OFFSET_SIZE',
          `a transaction holds at most ${MAX_COMMIT_BYTES} bytes for a group`,
        );
      }
      if (this.sizeBytes + growthBytes + groupBytes(groupId) > MAX_PENDING_OFFSETS_BYTES) {
        throw invalid('INVALID_COMMIT_OFFSET_SIZE', 'the coordinator slot is full of offsets of open transactions');
      }
      const staging = { ...given, offsets: this.coordinator.stamped(offsets) };
      this.add(staging);
      this.slot.append(this, encodeStaged(staging));
    });
  }

  /** Stores or drops what the marker's transaction holds here. A stale or repeated marker changes nothing. */
  end(marker: Marker): Promise<void> {
    return this.slot.write(() => {
      if (this.isOver(marker)) return;
      const open = this.open.get(marker.producerId);
      if (marker.verdict === 'commit' && open?.number === marker.number) {
        for (const [groupId, offsets] of open.groups) this.coordinator.storeOffsets(groupId, offsets.all());
      }
      const atMs = Math.floor(this.clock.nowMs());
      this.close(marker, atMs);
      this.slot.append(this, encodeEnded(marker, atMs));
    });
  }

  private isOver({ producerId, number }: TransactionKey): boolean {
    return number <= (this.ended.get(producerId)?.number ?? 0) || number < (this.open.get(producerId)?.number ?? 0);
  }

  private add({ producerId, number, groupId, offsets }: Staging): void {
    // Only an accepted loss of the transaction's own slot leaves an older transaction here.
    if (this.open.get(producerId)?.number !== number) this.drop(producerId);
    const open = this.open.get(producerId) ?? { number, groups: new Map<string, Offsets>() };
    this.open.set(producerId, open);
    let held = open.groups.get(groupId);
    if (!held) {
      open.groups.set(groupId, (held = new Offsets()));
      this.byGroup.set(groupId, (this.byGroup.get(groupId) ?? new Set<Offsets>()).add(held));
      this.sizeBytes += groupBytes(groupId);
    }
    this.sizeBytes += held.growthBytes(offsets);
    for (const offset of offsets) held.put(offset);
  }

  private close({ producerId, number }: TransactionKey, atMs: number): void {
    this.drop(producerId);
    this.ended.delete(producerId);
    this.ended.set(producerId, { number, atMs });
    for (const [id, ended] of this.ended) {
      if (ended.atMs > atMs - PRODUCER_EXPIRY_MS) break;
      this.ended.delete(id);
    }
  }

  private drop(producerId: number): void {
    for (const [groupId, held] of this.open.get(producerId)?.groups ?? []) {
      this.sizeBytes -= groupBytes(groupId) + held.sizeBytes;
      const all = this.byGroup.get(groupId)!;
      all.delete(held);
      if (all.size === 0) this.byGroup.delete(groupId);
    }
    this.open.delete(producerId);
  }
}
