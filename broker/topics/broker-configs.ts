/** A broker's configs under Kafka's names, for the tools that read them. They are set at start, so all are read-only. */
import type { Durability } from '#metadata/rows';
import { formatAddress } from '#runtime/network';
import type { Node } from '../cluster/types.ts';
import { MAX_TRANSACTION_TIMEOUT_MS, TRANSACTIONAL_ID_EXPIRY_MS } from '../transactions/limits.ts';
import { TOPIC_CONFIGS } from './config-table.ts';
import type { ConfigDescription, ConfigType, ConfigValue } from './config-values.ts';
import { MAX_FETCH_BYTES, PRODUCER_EXPIRY_MS } from './limits.ts';
import { inheritedValues } from './topic-configs.ts';

export interface BrokerFacts {
  node: Node;
  defaultDurability: Durability;
  autoCreateTopics: boolean;
  defaultPartitions: number;
  retentionCheckMs: number;
}

type Row = [name: string, type: ConfigType, value: unknown, builtIn: unknown, documentation: string];

function described(type: ConfigType, documentation: string, synonyms: ConfigValue[]): ConfigDescription {
  return { ...synonyms[0]!, type, readOnly: true, documentation, synonyms };
}

function describeRow([name, type, value, builtIn, documentation]: Row): ConfigDescription {
  const source = value === builtIn ? 'default' : 'static-broker';
  return described(type, documentation, [{ name, value: String(value), source }]);
}

function fixed(name: string, type: ConfigType, value: unknown, documentation: string): Row {
  return [name, type, value, value, documentation];
}

export function describeBrokerConfigs(facts: BrokerFacts): ConfigDescription[] {
  const { node } = facts;
  const listener = `PLAINTEXT://${formatAddress(node.endpoints.kafka)}`;
  const rows: Row[] = [
    ['node.id', 'int', node.nodeId, undefined, 'The id of this broker.'],
    ['broker.id', 'int', node.nodeId, undefined, 'The id of this broker.'],
    ['broker.rack', 'string', node.zone ?? '', '', 'The zone of this broker.'],
    ['advertised.listeners', 'list', listener, undefined, 'The address that clients are told.'],
    ['auto.create.topics.enable', 'boolean', facts.autoCreateTopics, true, 'Whether asking for a topic may create it.'],
    ['num.partitions', 'int', facts.defaultPartitions, 1, 'The partitions of a topic that is created without a count.'],
    fixed('default.replication.factor', 'int', 1, 'No effect: partitions have no replicas.'),
    fixed('delete.topic.enable', 'boolean', true, 'Topics may be deleted.'),
    fixed('fetch.max.bytes', 'int', MAX_FETCH_BYTES, 'The most that one fetch returns, bar one larger batch.'),
    fixed('log.retention.check.interval.ms', 'long', facts.retentionCheckMs, 'How often retention runs.'),
    fixed('log.retention.hours', 'int', 168, 'The same as log.retention.ms.'),
    fixed('producer.id.expiration.ms', 'int', PRODUCER_EXPIRY_MS, 'How long a partition remembers an idle producer.'),
    fixed('transaction.max.timeout.ms', 'int', MAX_TRANSACTION_TIMEOUT_MS, 'The longest time-out of a transaction.'),
    fixed(
      'transactional.id.expiration.ms',
      'int',
      TRANSACTIONAL_ID_EXPIRY_MS,
      'How long an idle transactional id is kept.',
    ),
  ];
  const topicDefaults = [...TOPIC_CONFIGS]
    .filter(([, spec]) => spec.brokerName !== null)
    .map(([name, spec]) =>
      described(spec.rule.type, spec.documentation, inheritedValues(name, facts.defaultDurability)),
    );
  return [...rows.map(describeRow), ...topicDefaults].sort((a, b) => (a.name < b.name ? -1 : 1));
}
