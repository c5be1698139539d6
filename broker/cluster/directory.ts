import type { Durability, IncarnationRow, ShardRow } from '#metadata/rows';
import type { Draft, Metadata, View } from '#metadata/types';
import { present } from '#runtime/assert';
import { withTimeLimit, type Clock } from '#runtime/clock';
import { crc32c } from '#runtime/crc32c';
import { Placement, takers } from './placement.ts';
import type { Directory, Location, Node } from './types.ts';

/** Stored state depends on this number and on the hash. Neither can change. */
const SLOT_COUNT = 32;
const SLOT_TIMEOUT_MS = 5000;

export interface DirectoryOptions {
  clock: Clock;
  metadata: Metadata;
  self: IncarnationRow;
  defaultDurability: Durability;
  /** The incarnation that holds the election, if this broker knows. */
  controller: () => number | undefined;
}

export class ReplicaDirectory implements Directory {
  readonly clusterId: string;
  readonly self: Node;
  readonly close: () => void;
  private readonly slotShards = new Map<number, number>();
  private readonly slotsBeingMade = new Map<number, Promise<void>>();

  constructor(private readonly options: DirectoryOptions) {
    const { metadata } = options;
    this.clusterId = metadata.clusterId;
    this.self = options.self;
    const note = (row: ShardRow | undefined): unknown =>
      row?.topicId === null && this.slotShards.set(row.number, row.id);
    for (const row of metadata.view.shards.all()) note(row);
    this.close = metadata.onChange((changes) => {
      for (const change of changes) {
        if (change.table !== 'shards') continue;
        if (change.before?.topicId === null) this.slotShards.delete(change.before.number);
        note(change.after);
      }
    });
  }

  nodes(): IncarnationRow[] {
    const rows = [...this.options.metadata.view.incarnations.all()];
    return rows.filter((row) => row.state === 'live').sort((a, b) => a.nodeId - b.nodeId);
  }

  controllerId(): number {
    const { metadata, controller } = this.options;
    const row = metadata.view.incarnations.get(controller() ?? 0);
    return (row?.state === 'live' ? row : this.self).nodeId;
  }

  locate(shardId: number): Location | undefined {
    const { view } = this.options.metadata;
    const shard = view.shards.get(shardId);
    if (!shard) return undefined;
    const owner = view.incarnations.get(shard.owner);
    const leader = owner?.state === 'live' ? owner : undefined;
    const mirror = leader?.mirror ? this.nodes().find((row) => row.walId === leader.mirror?.walId) : undefined;
    return { shardId, epoch: shard.epoch, leader, mirror };
  }

  async locateSlot(key: string): Promise<Location> {
    const slot = slotOf(key);
    if (!this.slotShards.has(slot)) {
      const making =
        this.slotsBeingMade.get(slot) ?? this.makeSlot(slot).finally(() => this.slotsBeingMade.delete(slot));
      this.slotsBeingMade.set(slot, making);
      await making;
    }
    return present(this.peekSlot(key), 'a slot that was made');
  }

  peekSlot(key: string): Location | undefined {
    const shardId = this.slotShards.get(slotOf(key));
    return shardId === undefined ? undefined : this.locate(shardId);
  }

  slotShardIds(): number[] {
    return [...this.slotShards.values()];
  }

  draftPartitions(
    draft: Draft,
    view: View,
    shards: Pick<ShardRow, 'topicId' | 'exposed'> & { firstNumber: number; count: number },
  ): number[] {
    const candidates = takers(view);
    const owners = new Placement(view, candidates.length > 0 ? candidates : [this.options.self]).emptiestFirst();
    const firstId = draft.allocate('shard', shards.count);
    return Array.from({ length: shards.count }, (_, at) => {
      draft.put('shards', {
        id: firstId + at,
        topicId: shards.topicId,
        number: shards.firstNumber + at,
        owner: owners[at % owners.length]!,
        epoch: 0,
        targetNodeId: null,
        heldUntilMs: 0,
        exposed: shards.exposed,
        logStart: 0,
        journalStart: 0,
        losses: [],
        compaction: null,
      });
      return firstId + at;
    });
  }

  private makeSlot(slot: number): Promise<void> {
    const { clock, metadata, defaultDurability } = this.options;
    const shard = { topicId: null, exposed: defaultDurability === 'wal', firstNumber: slot, count: 1 };
    const decide = (draft: Draft, view: View): void => {
      if (!this.slotShards.has(slot)) this.draftPartitions(draft, view, shard);
    };
    return withTimeLimit(clock, SLOT_TIMEOUT_MS, (signal) => metadata.change(decide, { signal }));
  }
}

function slotOf(key: string): number {
  return crc32c(Buffer.from(key)) % SLOT_COUNT;
}
