import { retriable, type WeirError } from '#runtime/errors';
import type { OwnedShard } from './shard.ts';
import type { Host, Shard, Tenant } from './types.ts';

export interface ShardSource {
  /** The shard, if it is open and serving. */
  get(shardId: number): OwnedShard | undefined;
  /** Waits for a shard that is this broker's and not open yet. */
  whenOpen(shardId: number): Promise<OwnedShard | undefined>;
}

interface Tenancy<T> {
  opening: Promise<T>;
  tenant?: T;
}

export class ShardHost<T extends Tenant> implements Host<T> {
  private readonly tenancies = new Map<OwnedShard, Tenancy<T>>();

  constructor(
    private readonly source: ShardSource,
    private readonly openTenant: (shard: Shard) => Promise<T>,
  ) {}

  peek(shardId: number): T | undefined {
    const shard = this.source.get(shardId);
    return shard && this.tenancies.get(shard)?.tenant;
  }

  async open(shardId: number): Promise<T> {
    const shard = this.source.get(shardId) ?? (await this.source.whenOpen(shardId));
    if (!shard || shard.leaving) throw notServed();
    const tenant = await (this.tenancies.get(shard) ?? this.start(shard)).opening;
    if (shard.leaving) throw notServed();
    return tenant;
  }

  *opened(): Iterable<T> {
    for (const [shard, { tenant }] of this.tenancies) if (tenant && !shard.leaving) yield tenant;
  }

  /** Lets the tenant, if there is one, finish on a shard that is leaving. */
  async handOver(shard: OwnedShard): Promise<void> {
    const tenant = await this.tenancies.get(shard)?.opening.catch(() => undefined);
    await tenant?.handOver();
  }

  forget(shard: OwnedShard): void {
    this.tenancies.delete(shard);
  }

  private start(shard: OwnedShard): Tenancy<T> {
    const tenancy: Tenancy<T> = {
      opening: this.openTenant(shard).then(
        (tenant) => (tenancy.tenant = tenant),
        (error: unknown) => {
          this.tenancies.delete(shard);
          throw error;
        },
      ),
    };
    this.tenancies.set(shard, tenancy);
    return tenancy;
  }
}

function notServed(): WeirError {
  return retriable('NOT_LEADER_OR_FOLLOWER', 'this broker does not serve that partition or coordinator slot now');
}
