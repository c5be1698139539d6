import { ANY_HOST, OPERATIONS_OF } from '#broker/access/model';
import { type Acl, type AclFilter, type ReplayTarget, checkAcl, sortKeyOf } from '#broker/access/rules';
import { unwrap } from '#broker/routing/forwarding';
import { quoted } from '#broker/topics/outcome';
import type { ResourceType } from '#metadata/rows';
import { AccessService, type Acl as WireAcl } from '#proto/generated/weir/v1/access_pb';
import { badRequest } from '../errors.ts';
import { type Method, unary } from '../method.ts';
import { pageOf } from '../shapes.ts';

const { method } = AccessService;

const RESOURCE_TYPES = Object.keys(OPERATIONS_OF) as ResourceType[];

/** Undefined for the empty text. */
function oneOf<Word extends string>(noun: string, text: string, words: readonly Word[]): Word | undefined {
  const word = words.find((each) => each === text);
  if (text !== '' && !word) throw badRequest(`The ${noun} ${quoted(text)} is not one of ${words.join(', ')}`);
  return word;
}

function filterOf(acl: WireAcl): AclFilter {
  const operations = ['all' as const, ...new Set(Object.values(OPERATIONS_OF).flat())];
  return {
    principal: acl.principal || undefined,
    host: acl.host || undefined,
    resourceType: oneOf('resource type', acl.resourceType, RESOURCE_TYPES),
    patternType: oneOf('pattern type', acl.patternType, ['literal', 'prefixed', 'match']),
    resourceName: acl.resourceName || undefined,
    operation: oneOf('operation', acl.operation, operations),
    permission: oneOf('permission', acl.permission, ['allow', 'deny']),
  };
}

function aclOf(wire: WireAcl): Acl {
  const { resourceType, permission = 'allow', host = ANY_HOST } = filterOf(wire);
  if (!resourceType) throw badRequest('An ACL needs a resource type');
  const operation = oneOf(`${resourceType} operation`, wire.operation, ['all', ...OPERATIONS_OF[resourceType]]);
  if (!operation) throw badRequest('An ACL needs an operation');
  const patternType = oneOf('pattern type', wire.patternType, ['literal', 'prefixed']) ?? 'literal';
  const { principal, resourceName } = wire;
  const acl = { principal, host, resourceType, patternType, resourceName, operation, permission };
  checkAcl(acl);
  return acl;
}

function targetOf({
  principal,
  topic,
  prefixed,
}: {
  principal: string;
  topic: string;
  prefixed: boolean;
}): ReplayTarget {
  return { principal, resourceName: topic, patternType: prefixed ? 'prefixed' : 'literal' };
}

export const accessMethods: Method[] = [
  unary(method.createAcls, async ({ broker, principal }, { acls }) => {
    (await broker.access.rules.createAcls(principal, acls.map(aclOf))).forEach(unwrap);
    return {};
  }),

  unary(method.listAcls, ({ broker, principal }, request) => {
    const acls = broker.access.rules.listAcls(principal, request.filter ? filterOf(request.filter) : {});
    const { items, nextPageToken } = pageOf(acls, request, sortKeyOf);
    return { acls: items, nextPageToken };
  }),

  unary(method.deleteAcls, async ({ broker, principal }, { filters }) => {
    const deleted = (await broker.access.rules.deleteAcls(principal, filters.map(filterOf))).flatMap(unwrap);
    return { acls: [...new Map(deleted.map((acl) => [sortKeyOf(acl), acl])).values()] };
  }),

  unary(method.setReplayLimit, async ({ broker, principal }, { limit }) => {
    if (!limit) throw badRequest('The request needs "limit"');
    await broker.access.rules.setReplayLimit(principal, targetOf(limit), Number(limit.maxAgeMs));
    return {};
  }),

  unary(method.listReplayLimits, ({ broker, principal }, request) => {
    const { items, nextPageToken } = pageOf(broker.access.rules.listReplayLimits(principal), request, sortKeyOf);
    const limits = items.map(({ resourceName: topic, patternType, ...limit }) => ({
      ...limit,
      topic,
      prefixed: patternType === 'prefixed',
    }));
    return { limits, nextPageToken };
  }),

  unary(method.deleteReplayLimit, async ({ broker, principal }, request) => {
    await broker.access.rules.setReplayLimit(principal, targetOf(request), null);
    return {};
  }),
];
