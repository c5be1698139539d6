/** Who leads what, over Kafka's protocol. Nothing here needs vitest. */
import { connectKafka } from './kafka-wire.ts';

/** What a Kafka client is told: the brokers' ids, the controller's, and each topic's leaders. */
export async function layoutFrom(weir: { bootstrap: string }) {
  const wire = await connectKafka(weir.bootstrap);
  const { brokers, controllerId, topics } = await wire.call('Metadata', { topics: null }).finally(() => wire.close());
  const leaders = Object.fromEntries(topics.map(({ name, partitions }) => [name, partitions.map((p) => p.leaderId)]));
  return { nodeIds: brokers.map(({ nodeId }) => nodeId), controllerId, leaders };
}

/** Asks for these replicas, by partition, and returns the errors' names. */
export async function reassign(wire, name: string, replicas: (number[] | null)[], fields = {}) {
  const partitions = replicas.map((each, partitionIndex) => ({ partitionIndex, replicas: each }));
  const { responses } = await wire.call('AlterPartitionReassignments', { topics: [{ name, partitions }], ...fields });
  return responses[0].partitions.map(({ error }) => error);
}
