/** Turns enforcement on: guards every feature, and starts writing the audit topic. */
import { WeirError } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Broker } from '../create-broker.ts';
import { asBroker } from '../principal.ts';
import type { AuditWriter } from './audit.ts';
import { guardCluster } from './guards/cluster.ts';
import { guardGroupConfigs, guardGroups } from './guards/groups.ts';
import { guardQueues } from './guards/queues.ts';
import { guardShares } from './guards/shares.ts';
import { guardErasures, guardPartitions, guardTopics } from './guards/topics.ts';
import { guardTransactions } from './guards/transactions.ts';
import { AUDIT_TOPIC } from './model.ts';

type Features = Omit<Broker, 'handOver' | 'stop' | 'abort'>;

const YEAR_MS = 365 * 24 * 60 * 60 * 1000;

function auditWriter({ metadata }: BrokerContext, { topics, routing }: Features): AuditWriter {
  const principal = asBroker('audit');
  return async (events, signal) => {
    if (!metadata.view.topicByName(AUDIT_TOPIC)) {
      const configs = [{ name: 'retention.ms', value: String(YEAR_MS) }];
      const [made] = await topics.create(principal, [{ name: AUDIT_TOPIC, partitions: 1, configs }]);
      if (made instanceof WeirError && made.code !== 'TOPIC_ALREADY_EXISTS') throw made;
    }
    const records = events.map((event) => ({ key: null, value: Buffer.from(event), headers: [], partition: 0 }));
    return routing.publishing.publish(principal, { topic: AUDIT_TOPIC, records }, signal);
  };
}

/** Call it in the turn that made the features, so that no peer's call finds one unguarded. */
export function enforce(context: BrokerContext, features: Features): void {
  const { access, groups, queues, routing } = features;
  const parts = { access, context, partitions: routing.partitions, stop: queues.front.tasks.signal };
  guardTopics(parts, features.topics);
  guardPartitions(parts, routing.partitions);
  guardErasures(parts, features.erasures);
  guardGroups(parts, groups);
  guardGroupConfigs(parts, groups.configs);
  guardTransactions(parts, features.transactions);
  guardQueues(parts, queues);
  guardShares(parts, features.shares);
  guardCluster(parts, features.cluster);
  access.trail.start(auditWriter(context, features));
}
