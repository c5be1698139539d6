/**
 * The groups of one slot, and how journal entries change them. Pure.
 *
 * - Applying `checkpoint()` to an empty table gives what applying every entry so far would give.
 * - `spareBytes` is right as long as `recount` follows each change made to a group directly.
 */
import { corrupt } from '#runtime/errors';
import { ClassicGroup } from './classic-group.ts';
import type { GroupEntry } from './entries.ts';
import { EpochGroup } from './epoch-group.ts';
import { MAX_GROUPS_PER_SLOT, MAX_SLOT_BYTES, OFFSETS_RETENTION_MS, SWEEP_INTERVAL_MS } from './limits.ts';
import { Offsets, type OffsetKey } from './offsets.ts';
import { CONSUMER_PROTOCOL, subscribedTopics } from './subscription.ts';
import type { TopicSource } from './topic-index.ts';

const GROUP_OVERHEAD_BYTES = 256;
/** With the largest metadata, this many offsets still fit one entry. */
const OFFSETS_PER_ENTRY = 256;
const KEYS_PER_ENTRY = 16_384;

export interface Group {
  readonly id: string;
  classic: ClassicGroup;
  /** Set for a consumer or share group, whose `classic` is then empty. */
  epochs?: EpochGroup;
  readonly offsets: Offsets;
  /** The wall time of its last commit, settled generation or new epoch. */
  activeAtMs: number;
}

export function emptyGroup(id: string, activeAtMs: number): Group {
  return { id, classic: new ClassicGroup(), offsets: new Offsets(), activeAtMs };
}

export function offsetDeletions(groupId: string, keys: readonly OffsetKey[]): GroupEntry[] {
  return runsOf(keys, KEYS_PER_ENTRY).map((run) => ({ kind: 'offsets-deleted', groupId, keys: run }));
}

export class GroupTable {
  private readonly rows = new Map<string, { group: Group; countedBytes: number }>();
  private sizeBytes = 0;

  get(groupId: string): Group | undefined {
    return this.rows.get(groupId)?.group;
  }

  all(): Group[] {
    return Array.from(this.rows.values(), ({ group }) => group);
  }

  /** How much `group`, which need not be in the table yet, may grow. */
  spareBytes(group: Group): number {
    const spareBytes = MAX_SLOT_BYTES - this.sizeBytes;
    if (this.rows.has(group.id)) return Math.max(0, spareBytes);
    return this.rows.size < MAX_GROUPS_PER_SLOT ? Math.max(0, spareBytes - bytesOf(group)) : 0;
  }

  /** Adds `group`, or notes its new size. */
  recount(group: Group): void {
    const countedBytes = bytesOf(group);
    this.sizeBytes += countedBytes - (this.rows.get(group.id)?.countedBytes ?? 0);
    this.rows.set(group.id, { group, countedBytes });
  }

  apply(entry: GroupEntry): void {
    if (entry.kind === 'group-deleted') {
      this.sizeBytes -= this.rows.get(entry.groupId)?.countedBytes ?? 0;
      this.rows.delete(entry.groupId);
      return;
    }
    const group = this.get(entry.groupId) ?? emptyGroup(entry.groupId, 0);
    if (entry.kind === 'offsets-deleted') {
      for (const key of entry.keys) group.offsets.delete(key);
    } else if (entry.kind === 'member' || entry.kind === 'member-removed') {
      if (!group.epochs)
        throw corrupt(`a journal has a member of the group ${JSON.stringify(group.id)} before its epoch`);
      if (entry.kind === 'member') group.epochs.put(entry.member);
      else group.epochs.remove(entry.memberId);
    } else if (entry.kind === 'epoch') {
      group.activeAtMs = entry.activeAtMs;
      if (group.epochs) group.epochs.header = entry.header;
      else Object.assign(group, { classic: new ClassicGroup(), epochs: new EpochGroup(entry.header) });
    } else {
      group.activeAtMs = entry.activeAtMs;
      if (entry.kind === 'generation')
        Object.assign(group, { classic: new ClassicGroup(entry.generation), epochs: undefined });
      else for (const offset of entry.offsets) group.offsets.put(offset);
    }
    this.recount(group);
  }

  checkpoint(): GroupEntry[] {
    return this.all().flatMap(({ id: groupId, classic, epochs, offsets, activeAtMs }): GroupEntry[] => [
      epochs
        ? { kind: 'epoch', groupId, activeAtMs, header: epochs.header }
        : { kind: 'generation', groupId, activeAtMs, generation: classic.settled },
      ...(epochs?.members() ?? []).map((member) => ({ kind: 'member' as const, groupId, member })),
      ...runsOf(offsets.all(), OFFSETS_PER_ENTRY).map((run) => ({
        kind: 'offsets' as const,
        groupId,
        activeAtMs,
        offsets: run,
      })),
    ]);
  }

  /** The entries that remove a deserted group past its retention, or else its offsets that have expired or lost their topic. */
  sweep(groupId: string, nowMs: number, topics: TopicSource): GroupEntry[] {
    const group = this.get(groupId);
    // A share group's positions are its subscriptions, which only an operator deletes.
    if (!group || group.epochs?.header.type === 'share') return [];
    const offsets = group.offsets.all();
    const orphans = offsets.filter(({ topicId }) => !topics.byId(topicId));
    const keepMs = offsets.length > orphans.length ? OFFSETS_RETENTION_MS : SWEEP_INTERVAL_MS;
    const isDeserted = group.classic.isDeserted && !group.epochs?.size;
    if (isDeserted && nowMs - group.activeAtMs >= keepMs) return [{ kind: 'group-deleted', groupId }];
    const old = offsets.filter(
      ({ topicId, sentAtMs }) => topics.byId(topicId) && nowMs - sentAtMs >= OFFSETS_RETENTION_MS,
    );
    const inUse = old.length > 0 ? topicsInUse(group, topics) : undefined;
    const expired = inUse ? old.filter(({ topicId }) => !inUse.has(topics.byId(topicId)!.name)) : [];
    return offsetDeletions(groupId, [...orphans, ...expired]);
  }
}

/**
 * The topics whose offsets stay however old they are. Undefined for all: the subscriptions cannot be read, are
 * changing, or were those of members that have gone.
 */
function topicsInUse({ classic, epochs }: Group, topics: TopicSource): Set<string> | undefined {
  if (epochs) {
    return epochs.size > 0
      ? new Set(Array.from(epochs.subscribedTopics(topics).keys(), ({ name }) => name))
      : undefined;
  }
  if (classic.isDeserted && classic.protocolType === '') return new Set();
  const isReadable = classic.state === 'Stable' && classic.protocolType === CONSUMER_PROTOCOL;
  return isReadable ? subscribedTopics(classic.subscriptions()) : undefined;
}

function bytesOf({ id, classic, epochs, offsets }: Group): number {
  return (
    GROUP_OVERHEAD_BYTES + Buffer.byteLength(id) + classic.sizeBytes + (epochs?.sizeBytes ?? 0) + offsets.sizeBytes
  );
}

function runsOf<T>(items: readonly T[], length: number): T[][] {
  const runs: T[][] = [];
  for (let start = 0; start < items.length; start += length) runs.push(items.slice(start, start + length));
  return runs;
}
