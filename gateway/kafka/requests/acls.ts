/** CreateAcls, DescribeAcls and DeleteAcls 1–3. Version 0 knows no prefixes. */
import type { Acl, AclFilter } from '#broker/access/rules';
import { attempt } from '#broker/topics/outcome';
import { type AclCreation, createAclsApi } from '#protocol/generated/create-acls';
import { type DeleteAclsFilter, deleteAclsApi } from '#protocol/generated/delete-acls';
import { type AclDescription, type DescribeAclsResource, describeAclsApi } from '#protocol/generated/describe-acls';
import { WeirError } from '#runtime/errors';
import { OPERATIONS, PATTERN_FILTERS, PATTERN_TYPES, PERMISSIONS, RESOURCE_TYPES } from '../acl-codes.ts';
import { defineHandler } from '../handler.ts';
import { NO_ERROR, statusOf } from '../topic-answers.ts';

function aclOf(creation: AclCreation): Acl {
  return {
    principal: creation.principal,
    host: creation.host,
    resourceType: RESOURCE_TYPES.name(creation.resourceType),
    patternType: PATTERN_TYPES.name(creation.resourcePatternType),
    resourceName: creation.resourceName,
    operation: OPERATIONS.name(creation.operation),
    permission: PERMISSIONS.name(creation.permissionType),
  };
}

function filterOf(filter: DeleteAclsFilter): AclFilter {
  return {
    principal: filter.principalFilter ?? undefined,
    host: filter.hostFilter ?? undefined,
    resourceType: RESOURCE_TYPES.filter(filter.resourceTypeFilter),
    patternType: PATTERN_FILTERS.filter(filter.patternTypeFilter),
    resourceName: filter.resourceNameFilter ?? undefined,
    operation: OPERATIONS.filter(filter.operation),
    permission: PERMISSIONS.filter(filter.permissionType),
  };
}

function patternOf({ resourceType, resourceName, patternType }: Acl): Omit<DescribeAclsResource, 'acls'> {
  return { resourceType: RESOURCE_TYPES.of[resourceType], resourceName, patternType: PATTERN_TYPES.of[patternType] };
}

function entryOf({ principal, host, operation, permission }: Acl): AclDescription {
  return { principal, host, operation: OPERATIONS.of[operation], permissionType: PERMISSIONS.of[permission] };
}

export const createAcls = defineHandler({
  api: createAclsApi,
  versions: [1, 3],
  async handle({ creations }, context) {
    const acls = creations.map((creation) => attempt(() => aclOf(creation)));
    const outcomes = await context.broker.access.rules.createAcls(context.principal, acls);
    return { results: outcomes.map((outcome) => statusOf(outcome, context)) };
  },
  refuse: ({ creations }, error) => ({ results: creations.map(() => error) }),
});

export const describeAcls = defineHandler({
  api: describeAclsApi,
  versions: [1, 3],
  handle(request, { broker, principal }) {
    const resources = new Map<string, DescribeAclsResource>();
    for (const acl of broker.access.rules.listAcls(principal, filterOf(request))) {
      const key = `${acl.resourceType} ${acl.patternType} ${acl.resourceName}`;
      if (!resources.has(key)) resources.set(key, { ...patternOf(acl), acls: [] });
      resources.get(key)!.acls.push(entryOf(acl));
    }
    return { ...NO_ERROR, resources: [...resources.values()] };
  },
  refuse: (_, error) => error,
});

export const deleteAcls = defineHandler({
  api: deleteAclsApi,
  versions: [1, 3],
  async handle(request, { broker, principal, errorOf }) {
    const filters = request.filters.map((filter) => attempt(() => filterOf(filter)));
    const filterResults = (await broker.access.rules.deleteAcls(principal, filters)).map((acls) =>
      acls instanceof WeirError
        ? errorOf(acls)
        : { ...NO_ERROR, matchingAcls: acls.map((acl) => ({ ...NO_ERROR, ...patternOf(acl), ...entryOf(acl) })) },
    );
    return { filterResults };
  },
  refuse: ({ filters }, error) => ({ filterResults: filters.map(() => error) }),
});
