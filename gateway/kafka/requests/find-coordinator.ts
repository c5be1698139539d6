/** FindCoordinator 0–6. Version 4 asks for many keys at once. Gap: share partitions, the key type 2. */
import { groupNamed, transactionNamed } from '#broker/access/model';
import { findCoordinatorApi, type Coordinator } from '#protocol/generated/find-coordinator';
import { invalid } from '#runtime/errors';
import { defineHandler, type RequestContext } from '../handler.ts';
import { addressOf } from '../topic-answers.ts';

const KEY_TYPES = { group: 0, transaction: 1 };

async function find(key: string, keyType: number, context: RequestContext): Promise<Coordinator> {
  const { broker, principal, errorOf } = context;
  try {
    if (keyType !== KEY_TYPES.group && keyType !== KEY_TYPES.transaction) {
      throw invalid('INVALID_REQUEST', `there are no coordinators for keys of type ${keyType}`);
    }
    broker.access.require(principal, 'describe', keyType === KEY_TYPES.group ? groupNamed(key) : transactionNamed(key));
    const { nodeId, host, port } = addressOf(await broker.groups.findCoordinator(principal, key), context);
    return { key, nodeId, host, port, errorCode: 0, errorMessage: null };
  } catch (error) {
    return { key, nodeId: -1, host: '', port: -1, ...errorOf(error) };
  }
}

export const findCoordinator = defineHandler({
  api: findCoordinatorApi,
  versions: [0, 6],
  async handle({ key, keyType, coordinatorKeys }, context) {
    if (context.version < 4) return find(key, keyType, context);
    return { coordinators: await Promise.all(coordinatorKeys.map((each) => find(each, keyType, context))) };
  },
});
