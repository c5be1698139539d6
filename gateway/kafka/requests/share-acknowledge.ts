/** ShareAcknowledge 1–2. Version 2 can renew locks (KIP-1222). */
import { shareAcknowledgeApi } from '#protocol/generated/share-acknowledge';
import { defineHandler } from '../handler.ts';
import { acknowledgementsOf, answerOf } from '../share-answers.ts';
import { statusOf } from '../topic-answers.ts';

export const shareAcknowledge = defineHandler({
  api: shareAcknowledgeApi,
  versions: [1, 2],
  async handle(request, context) {
    const result = await context.broker.shares.acknowledge(context.principal, acknowledgementsOf(request, context));
    return answerOf(result, context, ({ refusal }) => statusOf(refusal, context));
  },
  refuse: (_, error) => error,
});
