/** DescribeCluster, all versions. There are no controllers to connect to (KIP-919), and only live brokers are listed. */
import { CLUSTER } from '#broker/access/model';
import { describeClusterApi } from '#protocol/generated/describe-cluster';
import { invalid } from '#runtime/errors';
import { operationBits } from '../acl-codes.ts';
import { defineHandler } from '../handler.ts';
import { addressOf } from '../topic-answers.ts';

const BROKER_ENDPOINTS = 1;
const CONTROLLER_ENDPOINTS = 2;

export const describeCluster = defineHandler({
  api: describeClusterApi,
  versions: [0, 2],
  handle({ endpointType, includeClusterAuthorizedOperations }, context) {
    const { broker, principal } = context;
    if (endpointType !== BROKER_ENDPOINTS) {
      const code = endpointType === CONTROLLER_ENDPOINTS ? 'MISMATCHED_ENDPOINT_TYPE' : 'UNSUPPORTED_ENDPOINT_TYPE';
      throw invalid(code, `This is a broker; it has no endpoints of type ${endpointType}`);
    }
    const { clusterId, controllerId, nodes } = broker.topics.describeCluster(principal);
    return {
      clusterId,
      controllerId,
      brokers: nodes.map((node) => ({ ...addressOf(node, context), brokerId: node.nodeId })),
      clusterAuthorizedOperations: includeClusterAuthorizedOperations ? operationBits(context, CLUSTER) : undefined,
    };
  },
  refuse: (_request, error) => error,
});
