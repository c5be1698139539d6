/** DeleteGroups 0–3. */
import { deleteGroupsApi } from '#protocol/generated/delete-groups';
import { defineHandler } from '../handler.ts';

export const deleteGroups = defineHandler({
  api: deleteGroupsApi,
  versions: [0, 3],
  async handle({ groupsNames }, { broker, principal, errorOf }) {
    const deletions = Array.from(new Set(groupsNames), (groupId) =>
      broker.groups.delete(principal, groupId).then(
        () => ({ groupId }),
        (error: unknown) => ({ groupId, ...errorOf(error) }),
      ),
    );
    return { results: await Promise.all(deletions) };
  },
});
