/** ListGroups 0–5. Version 4 filters by state, and 5 by type. Clients ask every broker and merge the answers. */
import { ErrorCode } from '#protocol/generated/error-codes';
import { listGroupsApi } from '#protocol/generated/list-groups';
import { defineHandler } from '../handler.ts';

export const listGroups = defineHandler({
  api: listGroupsApi,
  versions: [0, 5],
  async handle({ statesFilter, typesFilter }, { broker, principal }) {
    const groups = await broker.groups.list(principal, { states: statesFilter, types: typesFilter });
    return {
      groups: groups.map(({ groupId, protocolType, state, type }) => ({
        groupId,
        protocolType,
        groupState: state,
        groupType: type,
      })),
    };
  },
  // A slot moved during the listing. Clients retry a listing only if it is unavailable or loading.
  refuse: (_, { errorCode }) => ({
    errorCode: errorCode === ErrorCode.NOT_COORDINATOR ? ErrorCode.COORDINATOR_NOT_AVAILABLE : errorCode,
  }),
});
