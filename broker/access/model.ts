/** Kafka's ACL model: its words, and how a rule meets a request. */
import type { AclOperation, AclRow, PatternType, ResourceType } from '#metadata/rows';
import { type WeirError, invalid } from '#runtime/errors';
import type { Principal } from '../principal.ts';
import { quoted } from '../topics/outcome.ts';

export type Operation = Exclude<AclOperation, 'all'>;

export interface Resource {
  readonly type: ResourceType;
  readonly name: string;
}

export const CLUSTER: Resource = { type: 'cluster', name: 'kafka-cluster' };
export const ANY_NAME = '*';
export const ANY_HOST = '*';
export const ANY_USER = 'User:*';
export const AUDIT_TOPIC = '__weir_audit';

export function topicNamed(name: string): Resource {
  return { type: 'topic', name };
}

/** A consumer group, a share group or a subscription. */
export function groupNamed(name: string): Resource {
  return { type: 'group', name };
}

export function transactionNamed(name: string): Resource {
  return { type: 'transactional-id', name };
}

const CONFIGS = ['describe-configs', 'alter-configs'] as const;

/** The operations that mean something for each type. */
export const OPERATIONS_OF: Record<ResourceType, readonly Operation[]> = {
  topic: ['read', 'write', 'create', 'delete', 'alter', 'describe', ...CONFIGS],
  group: ['read', 'delete', 'describe', ...CONFIGS],
  cluster: ['create', 'alter', 'describe', 'cluster-action', ...CONFIGS, 'idempotent-write'],
  'transactional-id': ['write', 'describe', 'two-phase-commit'],
  'delegation-token': ['describe'],
  user: ['create-tokens', 'describe-tokens'],
};

const IMPLIED_BY: Partial<Record<Operation, readonly AclOperation[]>> = {
  describe: ['read', 'write', 'delete', 'alter'],
  'describe-configs': ['alter-configs'],
};

/** Only a rule that allows implies other operations. */
export function coversOperation({ operation: named, permission }: AclRow, operation: Operation): boolean {
  if (named === operation || named === 'all') return true;
  return permission === 'allow' && (IMPLIED_BY[operation]?.includes(named) ?? false);
}

export function coversName(pattern: { patternType: PatternType; resourceName: string }, name: string): boolean {
  const { patternType, resourceName } = pattern;
  return patternType === 'prefixed'
    ? name.startsWith(resourceName)
    : resourceName === name || resourceName === ANY_NAME;
}

const DENIAL_CODES: Record<ResourceType, string> = {
  topic: 'TOPIC_AUTHORIZATION_FAILED',
  group: 'GROUP_AUTHORIZATION_FAILED',
  cluster: 'CLUSTER_AUTHORIZATION_FAILED',
  'transactional-id': 'TRANSACTIONAL_ID_AUTHORIZATION_FAILED',
  'delegation-token': 'DELEGATION_TOKEN_AUTHORIZATION_FAILED',
  user: 'CLUSTER_AUTHORIZATION_FAILED',
};

/** `deed` completes "may not". */
export function denial(principal: Principal, resource: Resource, deed: string): WeirError {
  return invalid(DENIAL_CODES[resource.type], `${principal.name} may not ${deed}`);
}

export function isDenial(error: unknown): boolean {
  return Object.values(DENIAL_CODES).includes((error as WeirError | undefined)?.code ?? '');
}

export function inWords({ type, name }: Resource): string {
  return type === 'cluster' ? 'the cluster' : `the ${type.replace('-', ' ')} ${quoted(name)}`;
}
