/** Managing ACLs and replay limits. Listing takes Describe on the cluster, and changing takes Alter. */
import { createHash } from 'node:crypto';
import { isIP } from 'node:net';
import type { AclRow, PatternType, ReplayRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { WeirError, invalid } from '#runtime/errors';
import { spreadNews } from '../cluster/news.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { withTimeout } from '../topics/deadline.ts';
import { type Outcome, attempt, quoted } from '../topics/outcome.ts';
import type { Access } from './access.ts';
import { canonicalHost } from './hosts.ts';
import {
  MAX_ACLS,
  MAX_ACLS_PER_CHANGE,
  MAX_FILTERS_PER_CHANGE,
  MAX_REPLAY_LIMITS,
  MAX_RULE_TEXT_BYTES,
} from './limits.ts';
import { ANY_HOST, CLUSTER, type Operation, type Resource, coversName, topicNamed } from './model.ts';

export type Acl = Omit<AclRow, 'id'>;
export type ReplayLimit = Omit<ReplayRow, 'id'>;
export type ReplayTarget = Omit<ReplayLimit, 'maxAgeMs'>;

/** A field that is absent lets everything through. `match` finds the patterns that cover `resourceName`. */
export type AclFilter = Partial<Omit<Acl, 'patternType'> & { patternType: PatternType | 'match' }>;

const FIELDS = ['principal', 'resourceType', 'resourceName', 'patternType', 'operation', 'permission', 'host'] as const;

function badRule(message: string): WeirError {
  return invalid('INVALID_REQUEST', message);
}

function idOf(fields: readonly string[]): string {
  return createHash('sha256').update(JSON.stringify(fields)).digest('base64url').slice(0, 27);
}

function checkTarget({ principal, resourceName }: ReplayTarget): void {
  if (Math.max(Buffer.byteLength(principal), Buffer.byteLength(resourceName)) > MAX_RULE_TEXT_BYTES) {
    throw badRule(`A principal and a resource name are at most ${MAX_RULE_TEXT_BYTES} bytes long`);
  }
  if (!/^[^:]+:./s.test(principal)) throw badRule(`The principal ${quoted(principal)} is not of the form User:NAME`);
  if (resourceName === '') throw badRule('The resource name is empty');
}

export function checkAcl(acl: Acl): void {
  const { resourceType, resourceName } = acl;
  checkTarget(acl);
  if (resourceType === 'cluster' && resourceName !== CLUSTER.name)
    throw badRule(`The cluster's name is ${CLUSTER.name}`);
  if (acl.host !== ANY_HOST && !isIP(acl.host))
    throw badRule(`The host ${quoted(acl.host)} is neither an IP address nor *`);
}

function rowOf(acl: Acl): AclRow {
  checkAcl(acl);
  const { principal, resourceType, resourceName, patternType, operation, permission } = acl;
  const row = {
    principal,
    resourceType,
    resourceName,
    patternType,
    operation,
    permission,
    host: canonicalHost(acl.host),
  };
  return { id: idOf(FIELDS.map((field) => row[field])), ...row };
}

function matcher(given: AclFilter): (acl: Acl) => boolean {
  const filter = { ...given, host: given.host && canonicalHost(given.host) };
  const { patternType, resourceName } = filter;
  if (patternType !== 'match') return (acl) => FIELDS.every((field) => (filter[field] ?? acl[field]) === acl[field]);
  const isAlike = matcher({ ...filter, patternType: undefined, resourceName: undefined });
  return (acl) => isAlike(acl) && (resourceName === undefined || coversName(acl, resourceName));
}

function withoutId<Row extends { id: string }>(row: Row): Omit<Row, 'id'> {
  const rest: Omit<Row, 'id'> & { id?: string } = { ...row };
  delete rest.id;
  return rest;
}

/** Rules sort by this, and pages of them end at it. */
export function sortKeyOf(rule: Partial<Acl>): string {
  return FIELDS.map((field) => rule[field] ?? '').join('\0');
}

function sorted<Rule extends Partial<Acl>>(rules: Rule[]): Rule[] {
  const keyed = rules.map((rule) => ({ rule, key: sortKeyOf(rule) }));
  return keyed.sort((a, b) => (a.key < b.key ? -1 : 1)).map(({ rule }) => rule);
}

function resourceOf({ resourceType, resourceName }: Acl): Resource {
  return { type: resourceType, name: resourceName };
}

export class AccessRules {
  constructor(
    private readonly context: BrokerContext,
    private readonly access: Access,
    private readonly stop: AbortSignal,
  ) {}

  listAcls(principal: Principal, filter: AclFilter): Acl[] {
    this.require(principal, 'describe');
    return sorted([...this.context.metadata.view.acls.all()].filter(matcher(filter)).map(withoutId));
  }

  /** One entry, in which each ACL succeeds or fails on its own. One that exists already succeeds. */
  async createAcls(principal: Principal, acls: readonly Outcome<Acl>[]): Promise<Outcome<undefined>[]> {
    this.require(principal, 'alter');
    if (acls.length > MAX_ACLS_PER_CHANGE) {
      throw invalid('POLICY_VIOLATION', `One request may create at most ${MAX_ACLS_PER_CHANGE} ACLs`);
    }
    const rows = acls.map((acl) => (acl instanceof WeirError ? acl : attempt(() => rowOf(acl))));
    const valid = new Map(rows.flatMap((row) => (row instanceof WeirError ? [] : [[row.id, row]])));
    const created = await this.change((draft, view) => {
      const fresh = [...valid.values()].filter(({ id }) => !view.acls.get(id));
      if (view.acls.size + fresh.length > MAX_ACLS) {
        throw invalid('POLICY_VIOLATION', `A cluster may have at most ${MAX_ACLS} ACLs`);
      }
      for (const row of fresh) draft.put('acls', row);
      return fresh;
    });
    for (const row of created) {
      this.access.audit(principal, { action: 'acl.create', resource: resourceOf(row), details: withoutId(row) });
    }
    return rows.map((row) => (row instanceof WeirError ? row : undefined));
  }

  /** Gives what each filter matched. */
  async deleteAcls(principal: Principal, filters: readonly Outcome<AclFilter>[]): Promise<Outcome<Acl[]>[]> {
    this.require(principal, 'alter');
    if (filters.length > MAX_FILTERS_PER_CHANGE) {
      throw invalid('POLICY_VIOLATION', `One request may have at most ${MAX_FILTERS_PER_CHANGE} filters`);
    }
    const { matches, deleted } = await this.change((draft, view) => {
      const all = [...view.acls.all()];
      const matches = filters.map((filter) => (filter instanceof WeirError ? filter : all.filter(matcher(filter))));
      const deleted = [...new Set(matches.flatMap((rows) => (rows instanceof WeirError ? [] : rows)))];
      if (deleted.length > MAX_ACLS_PER_CHANGE) {
        const message = `One request may delete at most ${MAX_ACLS_PER_CHANGE} ACLs, and this one matches ${deleted.length}`;
        throw invalid('POLICY_VIOLATION', message);
      }
      if (deleted.length > 0)
        draft.delete(
          'acls',
          deleted.map(({ id }) => id),
        );
      return { matches, deleted };
    });
    for (const row of deleted) {
      this.access.audit(principal, { action: 'acl.delete', resource: resourceOf(row), details: withoutId(row) });
    }
    return matches.map((rows) => (rows instanceof WeirError ? rows : sorted(rows.map(withoutId))));
  }

  listReplayLimits(principal: Principal): ReplayLimit[] {
    this.require(principal, 'describe');
    return sorted(Array.from(this.context.metadata.view.replays.all(), withoutId));
  }

  /** Replaces the limit of the same principal and pattern. Null removes it. */
  async setReplayLimit(by: Principal, target: ReplayTarget, maxAgeMs: number | null): Promise<void> {
    this.require(by, 'alter');
    checkTarget(target);
    if (maxAgeMs !== null && (!Number.isSafeInteger(maxAgeMs) || maxAgeMs < 1)) {
      throw badRule(`A replay limit is a positive number of milliseconds, not ${maxAgeMs}`);
    }
    const { principal, patternType, resourceName } = target;
    const id = idOf([principal, patternType, resourceName]);
    await this.change((draft, { replays }) => {
      if (maxAgeMs === null) {
        if (!replays.get(id)) throw invalid('RESOURCE_NOT_FOUND', `${quoted(principal)} has no such replay limit`);
        return draft.delete('replays', [id]);
      }
      if (!replays.get(id) && replays.size >= MAX_REPLAY_LIMITS) {
        throw invalid('POLICY_VIOLATION', `A cluster may have at most ${MAX_REPLAY_LIMITS} replay limits`);
      }
      draft.put('replays', { id, principal, patternType, resourceName, maxAgeMs });
    });
    const details = { principal, patternType, maxAgeMs };
    this.access.audit(by, { action: 'replay.limit', resource: topicNamed(resourceName), details });
  }

  private require(principal: Principal, operation: Operation): void {
    if (!this.access.isEnforced)
      throw invalid('SECURITY_DISABLED', 'Rules need authentication; start the brokers with --auth');
    this.access.require(principal, operation, CLUSTER);
  }

  private async change<T>(decide: (draft: Draft, view: View) => T): Promise<T> {
    const { metadata, runtime } = this.context;
    const result = await withTimeout({ clock: runtime.clock, stop: this.stop }, (signal) =>
      metadata.change(decide, { signal }),
    );
    await spreadNews(this.context);
    return result;
  }
}
