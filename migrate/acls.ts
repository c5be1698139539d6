/** Brings ACLs from Kafka to Weir. It only adds. */
import { status } from '@grpc/grpc-js';
import { MAX_ACLS_PER_CHANGE } from '#broker/access/limits';
import { coversName } from '#broker/access/model';
import { OPERATIONS, PATTERN_TYPES, PERMISSIONS, RESOURCE_TYPES } from '#gateway/kafka/acl-codes';
import type { AclRow } from '#metadata/rows';
import { RpcError } from '#proto/connection';
import { AccessService } from '#proto/generated/weir/v1/access_pb';
import { describeAclsApi } from '#protocol/generated/describe-acls';
import { ErrorCode } from '#protocol/generated/error-codes';
import { checkCode } from './kafka/connection.ts';
import type { Source } from './kafka/source.ts';
import { type Sides, say } from './sides.ts';

const ANY = 1;

export type Acl = Omit<AclRow, 'id'>;

/** All but those for other topics. None if the source has no authorizer. */
export async function readAcls(source: Source, topics: readonly string[]): Promise<Acl[]> {
  const answer = await source.callAny(describeAclsApi, [1, 3], {
    ...{ resourceTypeFilter: ANY, patternTypeFilter: ANY, operation: ANY, permissionType: ANY },
    ...{ resourceNameFilter: null, principalFilter: null, hostFilter: null },
  });
  if (answer.errorCode === ErrorCode.SECURITY_DISABLED) return [];
  checkCode(answer, 'give its ACLs');
  const acls = answer.resources.flatMap(({ resourceType, resourceName, patternType, acls: rules }) =>
    rules.map(({ principal, host, operation, permissionType }) => ({
      ...{ principal, host, resourceName },
      resourceType: RESOURCE_TYPES.name(resourceType),
      patternType: PATTERN_TYPES.name(patternType),
      operation: OPERATIONS.name(operation),
      permission: PERMISSIONS.name(permissionType),
    })),
  );
  return acls.filter((acl) => acl.resourceType !== 'topic' || topics.some((topic) => coversName(acl, topic)));
}

/** Weir has no groups or roles of users. */
export function carriesOver({ principal }: Acl): boolean {
  return principal.startsWith('User:');
}

export function aclInWords({
  permission,
  principal,
  operation,
  resourceType,
  resourceName,
  patternType,
  host,
}: Acl): string {
  const name = resourceName + (patternType === 'prefixed' ? '*' : '');
  return `${permission} ${principal} to ${operation} ${resourceType} ${name}${host === '*' ? '' : ` from ${host}`}`;
}

export class AclCopier {
  private readonly seen = new Set<string>();

  constructor(private readonly sides: Sides) {}

  async copy(topics: readonly string[]): Promise<void> {
    const fresh = (await readAcls(this.sides.source, topics)).filter((acl) => !this.seen.has(JSON.stringify(acl)));
    for (const acl of fresh) if (!carriesOver(acl)) say(`Left out, as it names no user: ${aclInWords(acl)}`);
    // Denials first, so that a copy that breaks off allows no more than the source does.
    const acls = fresh.filter(carriesOver).sort((a, b) => b.permission.localeCompare(a.permission));
    try {
      for (let first = 0; first < acls.length; first += MAX_ACLS_PER_CHANGE) {
        await this.sides.target.call(AccessService.method.createAcls, {
          acls: acls.slice(first, first + MAX_ACLS_PER_CHANGE),
        });
      }
    } catch (error) {
      if (!(error instanceof RpcError) || error.status !== status.FAILED_PRECONDITION) throw error;
      say('Kafka has ACLs, but Weir runs without --auth: they are not copied, and anyone may read the topics');
    }
    for (const acl of fresh) this.seen.add(JSON.stringify(acl));
  }
}
