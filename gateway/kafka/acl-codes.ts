/** Kafka's numbers for the parts of an ACL. */
import type { Resource } from '#broker/access/model';
import type { AclOperation, AclRow, PatternType, ResourceType } from '#metadata/rows';
import { invalid } from '#runtime/errors';
import type { RequestContext } from './handler.ts';

/** In a filter, for each of the four. */
const ANY = 1;

export class Codes<Name extends string> {
  constructor(
    private readonly noun: string,
    readonly of: Record<Name, number>,
  ) {}

  name(code: number): Name {
    const name = (Object.keys(this.of) as Name[]).find((each) => this.of[each] === code);
    if (!name) throw invalid('INVALID_REQUEST', `${code} is not a valid ${this.noun} here`);
    return name;
  }

  filter(code: number): Name | undefined {
    return code === ANY ? undefined : this.name(code);
  }
}

export const RESOURCE_TYPES = new Codes<ResourceType>('resource type', {
  topic: 2,
  group: 3,
  cluster: 4,
  'transactional-id': 5,
  'delegation-token': 6,
  user: 7,
});
export const PATTERN_TYPES = new Codes<PatternType>('pattern type', { literal: 3, prefixed: 4 });
export const PATTERN_FILTERS = new Codes('pattern type', { ...PATTERN_TYPES.of, match: 2 });
export const PERMISSIONS = new Codes<AclRow['permission']>('permission type', { deny: 2, allow: 3 });
export const OPERATIONS = new Codes<AclOperation>('operation', {
  all: 2,
  read: 3,
  write: 4,
  create: 5,
  delete: 6,
  alter: 7,
  describe: 8,
  'cluster-action': 9,
  'describe-configs': 10,
  'alter-configs': 11,
  'idempotent-write': 12,
  'create-tokens': 13,
  'describe-tokens': 14,
  'two-phase-commit': 15,
});

/** The authorized operations of an answer (KIP-430). Whoever may not describe the cluster is told of none on it. */
export function operationBits(
  { broker, principal }: Pick<RequestContext, 'broker' | 'principal'>,
  resource: Resource,
): number {
  const operations = broker.access.operationsOn(principal, resource);
  if (resource.type === 'cluster' && !operations.includes('describe')) return 0;
  return operations.reduce((bits, operation) => bits | (1 << OPERATIONS.of[operation]), 0);
}
