/**
 * The shards that the metadata gives to this incarnation.
 *
 * - A shard opens only once the entry that assigned it is settled, and closes in the turn that takes it away.
 * - A shard acknowledges from the WAL only while its row says `exposed`, by a settled entry. So the rows always name
 *   what a lost WAL costs, also after a restore.
 */
import type { Durability, ShardRow } from '#metadata/rows';
import type { Metadata, RowChange } from '#metadata/types';
import { assert } from '#runtime/assert';
import { withDeadline } from '#runtime/clock';
import { isTransient, retriable, type WeirError } from '#runtime/errors';
import type { Tasks } from '#runtime/tasks';
import { Condition } from '#runtime/waiting';
import type { Room } from './room.ts';
import { ShardHost } from './shard-host.ts';
import { OwnedShard, type ShardServices } from './shard.ts';
import { streamIdsOf } from './stream-ids.ts';
import type { Host, Shard, Shards, Tenant, WriteClass } from './types.ts';

const OPEN_TIMEOUT_MS = 5000;

export interface ShardSetOptions {
  tasks: Tasks;
  metadata: Metadata;
  services: ShardServices;
  room: Room;
  incarnationId: number;
  defaultDurability: Durability;
}

export class ShardSet implements Shards {
  /** False while this broker cannot tell whether it still owns anything. */
  inContact = true;
  /** Notified when shards have opened or closed. */
  readonly changed = new Condition();

  private readonly shards = new Map<number, OwnedShard>();
  private readonly hosts = new Map<OwnedShard['kind'], Pick<ShardHost<Tenant>, 'handOver' | 'forget'>>();
  private readonly unopened = new Set<number>();
  /** Shards whose row's `exposed` does not match their configured durability. */
  private readonly mislabelled = new Set<OwnedShard>();
  /** Shards whose row has become `exposed` by an entry that is not known to be settled. */
  private readonly newlyExposed = new Set<OwnedShard>();
  private readonly work = new Condition();
  private readonly unfollow: () => void;
  private opening = true;

  constructor(private readonly options: ShardSetOptions) {
    const { metadata, tasks, incarnationId } = options;
    for (const row of metadata.view.shards.all()) if (row.owner === incarnationId) this.unopened.add(row.id);
    this.unfollow = metadata.onChange((changes) => this.follow(changes));
    tasks.spawn('opening shards', (signal) => this.openAssigned(signal));
    tasks.spawn('exposing shards', (signal) => this.expose(signal));
    tasks.spawn('recording durability', (signal) => this.relabel(signal));
  }

  /** Whether every shard assigned so far is open. */
  get current(): boolean {
    return this.unopened.size === 0;
  }

  host<T extends Tenant>(kind: 'partition' | 'slot', open: (shard: Shard) => Promise<T>): Host<T> {
    assert(!this.hosts.has(kind), 'each kind of shard has one host');
    const host = new ShardHost(this, open);
    this.hosts.set(kind, host);
    return host;
  }

  get(shardId: number): OwnedShard | undefined {
    const shard = this.shards.get(shardId);
    return shard?.leaving === false && this.inContact ? shard : undefined;
  }

  *all(): Iterable<OwnedShard> {
    for (const shard of this.shards.values()) if (!shard.leaving) yield shard;
  }

  room(writeClass: WriteClass, timeoutMs: number): Promise<void> | undefined {
    return this.options.room.ask(writeClass, timeoutMs);
  }

  async whenOpen(shardId: number): Promise<OwnedShard | undefined> {
    if (!this.unopened.has(shardId) || !this.opening) return undefined;
    const { services, tasks } = this.options;
    const opened = this.changed.until(() => !this.unopened.has(shardId), tasks.signal);
    await withDeadline(services.clock, OPEN_TIMEOUT_MS, opened, () => {
      return retriable('NOT_LEADER_OR_FOLLOWER', 'the partition cannot open until the bucket is reachable');
    });
    return this.get(shardId);
  }

  /** Stops serving these shards, and resolves once all that they hold is committed. They stay so until they close. */
  async quiesce(shards: readonly OwnedShard[]): Promise<void> {
    for (const shard of shards) shard.leaving = true;
    // A shard that is deleted meanwhile fails its waits, and has nothing left to hand over.
    const unlessClosed = (work: Promise<void> | undefined): Promise<void> | undefined =>
      work?.catch((error: unknown) => {
        if (!isTransient(error)) throw error;
      });
    await Promise.all(shards.map(async (shard) => unlessClosed(this.hosts.get(shard.kind)?.handOver(shard))));
    await Promise.all(shards.map(async (shard) => unlessClosed(shard.freeze())));
    this.options.tasks.signal.throwIfAborted();
  }

  /** Opens no more shards, and quiesces all that are open. */
  async quiesceAll(): Promise<void> {
    this.opening = false;
    await this.quiesce([...this.shards.values()]);
  }

  close(reason: WeirError): void {
    this.unfollow();
    for (const shard of this.shards.values()) this.closeShard(shard, reason);
  }

  private follow(changes: readonly RowChange[]): void {
    for (const change of changes) {
      if (change.table === 'topics') {
        for (const shardId of change.after?.shardIds ?? []) this.chooseDurability(this.shards.get(shardId));
      } else if (change.table === 'shards') {
        const { id } = (change.after ?? change.before)!;
        const shard = this.shards.get(id);
        if (shard && change.after?.exposed && !change.before?.exposed) this.newlyExposed.add(shard);
        this.followShard(id, change.after);
      }
    }
    if (this.unopened.size + this.mislabelled.size + this.newlyExposed.size > 0) this.work.notify();
    this.changed.notify();
  }

  private followShard(id: number, row: ShardRow | undefined): void {
    const mine = row?.owner === this.options.incarnationId;
    const shard = this.shards.get(id);
    if (shard && mine && row.epoch === shard.epoch) return this.chooseDurability(shard);
    if (shard) {
      const cause = row ? 'has moved' : 'has been deleted';
      this.closeShard(shard, retriable('NOT_LEADER_OR_FOLLOWER', `the ${shard.kind} ${cause}`));
    }
    if (mine) this.unopened.add(id);
    else this.unopened.delete(id);
  }

  private closeShard(shard: OwnedShard, reason: WeirError): void {
    this.shards.delete(shard.id);
    this.mislabelled.delete(shard);
    this.newlyExposed.delete(shard);
    this.hosts.get(shard.kind)?.forget(shard);
    for (const stream of [shard.log, shard.journalStream]) this.options.services.index.untrack(stream.id);
    shard.close(reason);
  }

  private async openAssigned(signal: AbortSignal): Promise<void> {
    const { metadata, services } = this.options;
    for (;;) {
      await this.work.until(() => this.unopened.size > 0, signal);
      const settled = new Map([...this.unopened].map((id) => [id, metadata.view.shards.get(id)]));
      await metadata.whenSettled(signal);
      const assigned = [...settled.values()].flatMap((row) => row ?? []);
      await services.index.track(streamIdsOf(assigned), { clock: services.clock, signal });
      if (signal.aborted || !this.opening) return;
      for (const before of assigned) {
        const row = metadata.view.shards.get(before.id);
        if (!this.unopened.has(before.id) || row?.epoch !== before.epoch || row.exposed !== before.exposed) {
          for (const streamId of streamIdsOf([before])) services.index.untrack(streamId);
          continue;
        }
        const shard = new OwnedShard(row, services);
        this.unopened.delete(row.id);
        this.shards.set(row.id, shard);
        this.chooseDurability(shard);
      }
      this.work.notify();
      this.changed.notify();
    }
  }

  private configuredDurability(row: ShardRow): Durability {
    const topic = row.topicId === null ? undefined : this.options.metadata.view.topics.get(row.topicId);
    const configured = topic?.configs['weir.durability'] ?? this.options.defaultDurability;
    return configured === 'wal' ? 'wal' : 'object';
  }

  private chooseDurability(shard: OwnedShard | undefined): void {
    const row = shard && this.options.metadata.view.shards.get(shard.id);
    if (!row) return;
    const configured = this.configuredDurability(row);
    shard.durability = row.exposed && !this.newlyExposed.has(shard) ? configured : 'object';
    if (row.exposed === (configured === 'wal')) this.mislabelled.delete(shard);
    else this.mislabelled.add(shard);
  }

  private async expose(signal: AbortSignal): Promise<never> {
    const { metadata } = this.options;
    for (;;) {
      await this.work.until(() => this.newlyExposed.size > 0, signal);
      const rows = new Map([...this.newlyExposed].map((shard) => [shard, metadata.view.shards.get(shard.id)]));
      await metadata.whenSettled(signal);
      for (const [shard, row] of rows) {
        // A row that has changed again goes another round.
        if (row === metadata.view.shards.get(shard.id) && this.newlyExposed.delete(shard)) this.chooseDurability(shard);
      }
    }
  }

  /** Brings `exposed` in line with the configured durability. It is cleared only once no write is at stake. */
  private async relabel(signal: AbortSignal): Promise<never> {
    const { metadata, services } = this.options;
    for (;;) {
      await this.work.until(() => this.mislabelled.size > 0, signal);
      await services.writer.flush(signal);
      await metadata.change(
        (draft, view) => {
          const exposed: number[] = [];
          const unexposed: number[] = [];
          for (const shard of this.mislabelled) {
            if (!view.shards.get(shard.id)?.exposed) exposed.push(shard.id);
            else if (!shard.hasExposedWrites) unexposed.push(shard.id);
          }
          if (exposed.length > 0) draft.patch('shards', exposed, { exposed: true });
          if (unexposed.length > 0) draft.patch('shards', unexposed, { exposed: false });
        },
        { signal, lane: 'reserved' },
      );
    }
  }
}
