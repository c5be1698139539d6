/** AlterReplicaLogDirs 0–2. The bucket is the only folder, so there is nowhere to move a partition to. */
import { CLUSTER } from '#broker/access/model';
import { alterReplicaLogDirsApi } from '#protocol/generated/alter-replica-log-dirs';
import { ErrorCode } from '#protocol/generated/error-codes';
import { defineHandler } from '../handler.ts';
import { LOG_DIR } from './describe-log-dirs.ts';

export const alterReplicaLogDirs = defineHandler({
  api: alterReplicaLogDirsApi,
  versions: [0, 2],
  handle({ dirs }, { broker, principal }) {
    const refusal = broker.access.refusal(principal, 'alter', CLUSTER);
    const codeOf = (path: string, topic: string, partition: number): number => {
      if (refusal) return ErrorCode.CLUSTER_AUTHORIZATION_FAILED;
      if (path !== LOG_DIR) return ErrorCode.LOG_DIR_NOT_FOUND;
      const isHere =
        broker.topics.locate(principal, { topic, partition })?.leader?.nodeId === broker.directory.self.nodeId;
      return isHere ? ErrorCode.NONE : ErrorCode.REPLICA_NOT_AVAILABLE;
    };
    const results = dirs.flatMap(({ path, topics }) =>
      topics.map(({ name, partitions }) => ({
        topicName: name,
        partitions: partitions.map((partitionIndex) => ({
          partitionIndex,
          errorCode: codeOf(path, name, partitionIndex),
        })),
      })),
    );
    return { results };
  },
});
