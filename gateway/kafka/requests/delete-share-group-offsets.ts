/** DeleteShareGroupOffsets 0. */
import { deleteShareGroupOffsetsApi } from '#protocol/generated/delete-share-group-offsets';
import { WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

export const deleteShareGroupOffsets = defineHandler({
  api: deleteShareGroupOffsetsApi,
  versions: [0, 0],
  async handle({ groupId, topics }, { broker, principal, errorOf }) {
    const names = topics.map(({ topicName }) => topicName);
    const responses = (await broker.shares.forget(principal, groupId, names)).map((outcome, index) => ({
      topicName: names[index],
      ...(outcome instanceof WeirError ? errorOf(outcome) : { topicId: outcome }),
    }));
    return { responses };
  },
  refuse: (_, error) => error,
});
