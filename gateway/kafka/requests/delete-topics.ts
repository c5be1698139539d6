/** DeleteTopics, all versions: by name, and from version 6 by id. */
import { deleteTopicsApi } from '#protocol/generated/delete-topics';
import { ZERO_UUID } from '#protocol/writer';
import { WeirError, invalid } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

export const deleteTopics = defineHandler({
  api: deleteTopicsApi,
  versions: [0, 6],
  async handle({ topics, topicNames, timeoutMs }, { broker, principal, errorOf }) {
    const asked = [...topics, ...topicNames.map((name) => ({ name, topicId: ZERO_UUID }))];
    const isClear = ({ name, topicId }: (typeof asked)[number]): boolean => (name === null) !== (topicId === ZERO_UUID);
    const refs = asked.filter(isClear).map(({ name, topicId }) => name ?? { id: topicId });
    const outcomes = await broker.topics.delete(principal, refs, { timeoutMs });
    let next = 0;
    const responses = asked.map((topic) => {
      const outcome = isClear(topic) ? outcomes[next++]! : invalid('INVALID_REQUEST', 'Give either a name or an id');
      return outcome instanceof WeirError
        ? { ...topic, ...errorOf(outcome) }
        : { name: outcome.name, topicId: outcome.id };
    });
    return { responses };
  },
});
