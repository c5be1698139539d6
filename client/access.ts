import type * as wire from '#proto/generated/weir/v1/access_pb';
import { AccessService } from '#proto/generated/weir/v1/access_pb';
import { checkWhole } from './arguments.ts';
import type { Link } from './link.ts';
import { pagesOf, type Plain, plain } from './plain.ts';

export type Acl = Plain<wire.Acl>;
/** By default it allows, from any host, on exactly this name. */
export type NewAcl = Pick<Acl, 'principal' | 'resourceType' | 'resourceName' | 'operation'> & Partial<Acl>;
export type ReplayLimit = Plain<wire.ReplayLimit>;
export type ReplayTarget = Pick<ReplayLimit, 'principal' | 'topic'> & { prefixed?: boolean };

const { method } = AccessService;

/** ACLs and replay limits. */
export class Access {
  constructor(private readonly link: Link) {}

  async addAcls(acls: readonly NewAcl[]): Promise<void> {
    await this.link.call(method.createAcls, { acls: [...acls] });
  }

  /** A field that the filter lacks matches anything. */
  async listAcls(filter: Partial<Acl> = {}): Promise<Acl[]> {
    const acls: Acl[] = [];
    for await (const page of pagesOf((pageToken) => this.link.call(method.listAcls, { filter, pageToken }))) {
      acls.push(...plain(page.acls));
    }
    return acls;
  }

  /** Resolves with the ACLs that any filter matched. */
  async removeAcls(filters: readonly Partial<Acl>[]): Promise<Acl[]> {
    return plain((await this.link.callOnce(method.deleteAcls, { filters: [...filters] })).acls);
  }

  async setReplayLimit({ maxAgeMs, ...target }: ReplayTarget & { maxAgeMs: number }): Promise<void> {
    checkWhole('maxAgeMs', maxAgeMs, 1, Number.MAX_SAFE_INTEGER);
    await this.link.call(method.setReplayLimit, { limit: { ...target, maxAgeMs: BigInt(maxAgeMs) } });
  }

  async listReplayLimits(): Promise<ReplayLimit[]> {
    const limits: ReplayLimit[] = [];
    for await (const page of pagesOf((pageToken) => this.link.call(method.listReplayLimits, { pageToken }))) {
      limits.push(...plain(page.limits));
    }
    return limits;
  }

  async removeReplayLimit(target: ReplayTarget): Promise<void> {
    await this.link.callOnce(method.deleteReplayLimit, target);
  }
}
