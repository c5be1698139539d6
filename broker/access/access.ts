/**
 * Who may do what. Every answer comes at once from this broker's replica. Without `AccessSettings` everything is allowed
 * and nothing is recorded. With them, whatever no rule allows is denied.
 */
import type { ReplayRow, ResourceType } from '#metadata/rows';
import type { RowChange } from '#metadata/types';
import type { WeirError } from '#runtime/errors';
import { Tasks } from '#runtime/tasks';
import type { BrokerContext } from '../context.ts';
import { listIn } from '../groups/assignment.ts';
import type { Principal } from '../principal.ts';
import { OWNER_CONFIG } from '../topics/config-table.ts';
import { AclIndex } from './acl-index.ts';
import { type AuditEvent, AuditTrail, type Ration } from './audit.ts';
import {
  ANY_USER,
  AUDIT_TOPIC,
  OPERATIONS_OF,
  type Operation,
  type Resource,
  coversName,
  denial,
  inWords,
} from './model.ts';
import { AccessRules } from './rules.ts';

export interface AccessSettings {
  /** Principals, as `User:admin`, that no rule binds. */
  administrators: readonly string[];
}

/** What authentication knows of a principal now. Each is asked at every decision. */
export interface Identities {
  /** Whether the credentials that it showed have been withdrawn since. It is then denied everything. */
  isRevoked?(principal: Principal): boolean;
  /** Besides those in the settings. */
  isAdministrator?(principal: Principal): boolean;
}

const OWNER_OPERATIONS: ReadonlySet<Operation> = new Set(['describe', 'describe-configs', 'alter-configs']);
/** No rule can allow more than this on the audit topic. */
const AUDIT_OPERATIONS: ReadonlySet<Operation> = new Set(['read', 'describe', 'describe-configs']);
const RIGHTS_TABLES: ReadonlySet<string> = new Set(['acls', 'replays', 'users']);

function changesRights(change: RowChange): boolean {
  if (change.table !== 'topics') return RIGHTS_TABLES.has(change.table);
  return change.before?.configs[OWNER_CONFIG] !== change.after?.configs[OWNER_CONFIG];
}

export class Access {
  readonly isEnforced: boolean;
  readonly trail: AuditTrail;
  readonly rules: AccessRules;
  identities: Identities = {};
  private readonly administrators: ReadonlySet<string>;
  private readonly listeners = new Set<() => void>();
  private readonly tasks: Tasks;
  private readonly unwatch: () => void;
  private index: AclIndex | undefined;
  private replaysByPrincipal: Map<string, ReplayRow[]> | undefined;

  constructor(
    private readonly context: BrokerContext,
    settings: AccessSettings | undefined,
  ) {
    this.isEnforced = settings !== undefined;
    this.administrators = new Set(settings?.administrators);
    this.trail = new AuditTrail(context);
    this.tasks = new Tasks(context.runtime);
    this.rules = new AccessRules(context, this, this.tasks.signal);
    this.unwatch = context.metadata.onChange((changes) => {
      if (changes.some(({ table }) => table === 'acls')) this.index = undefined;
      if (changes.some(({ table }) => table === 'replays')) this.replaysByPrincipal = undefined;
      if (changes.some(changesRights)) for (const listener of [...this.listeners]) listener();
    });
  }

  async stop(): Promise<void> {
    this.unwatch();
    await Promise.all([this.tasks.stop(), this.trail.stop()]);
  }

  /** Calls `listener` as soon as this broker learns of a change of ACLs, replay limits, owners or users. */
  onChange(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  isAdministrator(principal: Principal): boolean {
    if (!this.isEnforced || principal.isBroker) return true;
    if (this.identities.isRevoked?.(principal)) return false;
    return this.administrators.has(principal.name) || (this.identities.isAdministrator?.(principal) ?? false);
  }

  /** Records nothing, so it suits filtering a list. */
  allows(principal: Principal, operation: Operation, resource: Resource): boolean {
    if (!this.isEnforced || principal.isBroker) return true;
    const isAuditTopic = this.isAuditTopic(resource);
    if (this.isAdministrator(principal)) return !(isAuditTopic && operation === 'write');
    if (this.identities.isRevoked?.(principal) || (isAuditTopic && !AUDIT_OPERATIONS.has(operation))) return false;
    const verdict = this.acls().verdict(principal, operation, resource);
    if (verdict) return verdict === 'allow';
    return resource.type === 'topic' && OWNER_OPERATIONS.has(operation) && this.owns(principal, resource.name);
  }

  isAuditTopic({ type, name }: Resource): boolean {
    return type === 'topic' && name === AUDIT_TOPIC;
  }

  allowsSome(principal: Principal, operation: Operation, type: ResourceType): boolean {
    if (this.isAdministrator(principal)) return true;
    return !this.identities.isRevoked?.(principal) && this.acls().allowsSome(principal, operation, type);
  }

  operationsOn(principal: Principal, resource: Resource): Operation[] {
    return OPERATIONS_OF[resource.type].filter((operation) => this.allows(principal, operation, resource));
  }

  /** Undefined if it is allowed. A denial has Kafka's code for the resource, and is recorded. */
  refusal(principal: Principal, operation: Operation, resource: Resource): WeirError | undefined {
    if (this.allows(principal, operation, resource)) return undefined;
    return this.deny(principal, resource, `${operation.replace('-configs', ' the configs of')} ${inWords(resource)}`);
  }

  /** Throws what `refusal` returns. */
  require(principal: Principal, operation: Operation, resource: Resource): void {
    const refusal = this.refusal(principal, operation, resource);
    if (refusal) throw refusal;
  }

  /** Records a denial and returns its error. `deed` completes "may not". */
  deny(principal: Principal, resource: Resource, deed: string): WeirError {
    this.auditDenial(principal, { action: 'denied', resource, details: { deed } });
    return denial(principal, resource, deed);
  }

  /** The age of the oldest record that it may read in the topic: the least of the limits that apply, or Infinity. */
  replayLimitMs(principal: Principal, topicName: string): number {
    const { replays } = this.context.metadata.view;
    if (replays.size === 0 || this.isAdministrator(principal)) return Infinity;
    return [...this.replaysOf(principal.name), ...this.replaysOf(ANY_USER)].reduce(
      (limitMs, row) => (coversName(row, topicName) ? Math.min(limitMs, row.maxAgeMs) : limitMs),
      Infinity,
    );
  }

  /** Whether any topic's replay limit binds it. */
  hasReplayLimit(principal: Principal): boolean {
    return (
      !this.isAdministrator(principal) && [principal.name, ANY_USER].some((name) => this.replaysOf(name).length > 0)
    );
  }

  /** Records a change that has been made. */
  audit(principal: Principal, event: AuditEvent): void {
    if (this.isEnforced && !principal.isBroker) this.trail.record(principal, event);
  }

  /** Records a refusal, such as a failed sign-in, at a bounded rate. */
  auditDenial(principal: Principal, event: AuditEvent): void {
    this.auditRationed('denials', principal, event);
  }

  auditRationed(ration: Ration, principal: Principal, event: AuditEvent): void {
    if (this.isEnforced && !principal.isBroker) this.trail.recordRationed(ration, principal, event);
  }

  private replaysOf(name: string): ReplayRow[] {
    if (!this.replaysByPrincipal) {
      this.replaysByPrincipal = new Map();
      for (const row of this.context.metadata.view.replays.all())
        listIn(this.replaysByPrincipal, row.principal).push(row);
    }
    return this.replaysByPrincipal.get(name) ?? [];
  }

  private owns({ name }: Principal, topicName: string): boolean {
    return this.context.metadata.view.topicByName(topicName)?.configs[OWNER_CONFIG] === name;
  }

  private acls(): AclIndex {
    return (this.index ??= new AclIndex(this.context.metadata.view.acls.all()));
  }
}
