/** DescribeLogDirs, all versions. The bucket is shown as one folder, of unknown capacity, with this broker's partitions. */
import { CLUSTER } from '#broker/access/model';
import { describeLogDirsApi } from '#protocol/generated/describe-log-dirs';
import { defineHandler } from '../handler.ts';

export const LOG_DIR = '/bucket';

export const describeLogDirs = defineHandler({
  api: describeLogDirsApi,
  versions: [0, 5],
  handle(request, { broker, principal }) {
    broker.access.require(principal, 'describe', CLUSTER);
    const asked =
      request.topics && new Map(request.topics.map(({ topic, partitions }) => [topic, new Set(partitions)]));
    const topics = broker.topics.list(principal).flatMap((topic) => {
      const partitions = broker.topics
        .sizes(principal, topic)
        .filter(({ partition }) => !asked || asked.get(topic.name)?.has(partition))
        .map(({ partition, sizeBytes }) => ({ partitionIndex: partition, partitionSize: sizeBytes }));
      return partitions.length > 0 ? [{ name: topic.name, partitions }] : [];
    });
    return { results: [{ logDir: LOG_DIR, topics }] };
  },
  refuse: (_, { errorCode }) => ({ errorCode }),
});
