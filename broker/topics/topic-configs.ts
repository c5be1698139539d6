/** Checking, editing, describing and reading a topic's configs. Pure. */
import type { Durability, TopicRow } from '#metadata/rows';
import type { View } from '#metadata/types';
import { present } from '#runtime/assert';
import { invalid } from '#runtime/errors';
import { CEILING_CONFIG, DURABILITY_CONFIG, TOPIC_CONFIGS, type TopicConfigSpec } from './config-table.ts';
import { type ConfigDescription, type ConfigValue, splitList } from './config-values.ts';
import { MAX_CONFIG_VALUE_LENGTH } from './limits.ts';
import { quoted } from './outcome.ts';

type Configs = TopicRow['configs'];

export interface ConfigEdit {
  name: string;
  value: string | null;
  /** By default `set`. `append` and `subtract` are for lists. */
  operation?: 'set' | 'delete' | 'append' | 'subtract';
}

/** The configs that change what the broker does. A limit that is not set is `Infinity`. */
export interface TopicSettings {
  readonly deletes: boolean;
  readonly compacts: boolean;
  readonly deleteRetentionMs: number;
  readonly minCompactionLagMs: number;
  readonly maxCompactionLagMs: number;
  readonly minDirtyRatio: number;
  /** `weir.retention=acked`, which lifts the two limits on retention. */
  readonly freesAcked: boolean;
  readonly maxBacklog: number;
  readonly segmentMs: number;
  readonly retentionMs: number;
  readonly retentionBytes: number;
  readonly maxBatchBytes: number;
  readonly timestampType: string;
  readonly maxTimestampBehindMs: number;
  readonly maxTimestampAheadMs: number;
  /** The `weir.schema.*` configs that are not `none`. Undefined if there is no such. */
  readonly schemaRules: { key?: string; value?: string } | undefined;
}

/** The configs of one kind of resource. */
export interface ConfigTable {
  readonly noun: string;
  readonly specs: ReadonlyMap<string, TopicConfigSpec>;
}

const TOPIC_TABLE: ConfigTable = { noun: 'topic', specs: TOPIC_CONFIGS };

function specOf(name: string, { noun, specs } = TOPIC_TABLE): TopicConfigSpec {
  const spec = specs.get(name);
  if (!spec) throw invalid('INVALID_CONFIG', `Unknown ${noun} config name: ${quoted(name)}`);
  return spec;
}

function checked(name: string, text: string, table: ConfigTable): string {
  const { rule } = specOf(name, table);
  if (text.length > MAX_CONFIG_VALUE_LENGTH) {
    throw invalid('INVALID_CONFIG', `The value of ${name} is longer than ${MAX_CONFIG_VALUE_LENGTH} characters`);
  }
  const value = rule.normalize(text.trim());
  if (value === undefined) {
    throw invalid('INVALID_CONFIG', `Invalid value ${quoted(text)} for ${name}: it must be ${rule.expected}`);
  }
  return value;
}

function valueOf(configs: Configs, name: string): string {
  return configs[name] ?? present(TOPIC_CONFIGS.get(name), name).defaultValue;
}

function editedText(configs: Configs, { name, value, operation = 'set' }: ConfigEdit, table: ConfigTable): string {
  if (value === null) throw invalid('INVALID_CONFIG', `The ${table.noun} config ${name} needs a value`);
  if (operation === 'set') return value;
  const { rule, defaultValue } = specOf(name, table);
  if (rule.type !== 'list') {
    throw invalid('INVALID_CONFIG', `Cannot ${operation}: the ${table.noun} config ${name} is not a list`);
  }
  const items = splitList(configs[name] ?? defaultValue);
  const named = splitList(value);
  return (operation === 'append' ? [...items, ...named] : items.filter((item) => !named.includes(item))).join(',');
}

/** `configs` after `edits`. Throws `invalid` if any edit is. */
export function applyEdits(configs: Configs, edits: readonly ConfigEdit[], table: ConfigTable): Configs {
  const edited = { ...configs };
  const seen = new Set<string>();
  for (const edit of edits) {
    const { name } = edit;
    if (seen.has(name)) throw invalid('INVALID_REQUEST', `The config ${quoted(name)} is given twice`);
    seen.add(name);
    if (edit.operation === 'delete') {
      delete edited[name];
    } else {
      // Only names from the table become keys.
      specOf(name, table);
      edited[name] = checked(name, editedText(configs, edit, table), table);
    }
  }
  return edited;
}

/** Infinity if the topic has none. */
export function ceilingOf(configs: Configs): number {
  const ceilingMs = Number(valueOf(configs, CEILING_CONFIG));
  return ceilingMs < 0 ? Infinity : ceilingMs;
}

/** Refuses each way in which a record could outlast the retention ceiling. */
function checkCeiling(configs: Configs): void {
  const ceilingMs = ceilingOf(configs);
  if (ceilingMs === Infinity) return;
  const refuse = (rule: string): Error => invalid('INVALID_CONFIG', `With ${CEILING_CONFIG}=${ceilingMs}, ${rule}`);
  const { deletes, freesAcked, retentionMs, maxTimestampAheadMs } = readSettings(configs);
  if (!deletes) throw refuse('cleanup.policy must include delete');
  if (freesAcked) throw refuse('weir.retention cannot be acked');
  if (retentionMs > ceilingMs)
    throw refuse(`retention.ms must be from 0 to that, not ${valueOf(configs, 'retention.ms')}`);
  if (maxTimestampAheadMs > readSettings({}).maxTimestampAheadMs)
    throw refuse('message.timestamp.after.max.ms cannot be raised');
}

/** The same for a topic, whose configs must also agree with each other. */
export function editConfigs(configs: Configs, edits: readonly ConfigEdit[]): Configs {
  const edited = applyEdits(configs, edits, TOPIC_TABLE);
  if (BigInt(valueOf(edited, 'min.compaction.lag.ms')) > BigInt(valueOf(edited, 'max.compaction.lag.ms'))) {
    throw invalid('INVALID_CONFIG', 'min.compaction.lag.ms must not be above max.compaction.lag.ms');
  }
  checkCeiling(edited);
  return edited;
}

export function durabilityOf(configs: Configs, defaultDurability: Durability): Durability {
  return (configs[DURABILITY_CONFIG] as Durability | undefined) ?? defaultDurability;
}

/** What the broker supplies for a topic config that is not set, the value in force first. */
export function inheritedValues(name: string, defaultDurability: Durability): ConfigValue[] {
  const { brokerName, defaultValue } = specOf(name);
  const builtIn: ConfigValue = { name: brokerName ?? name, value: defaultValue, source: 'default' };
  if (name !== DURABILITY_CONFIG || defaultDurability === defaultValue) return [builtIn];
  return [{ name, value: defaultDurability, source: 'static-broker' }, builtIn];
}

export function describeTopicConfigs(configs: Configs, defaultDurability: Durability): ConfigDescription[] {
  return [...TOPIC_CONFIGS].map(([name, { rule, documentation }]) => {
    const synonyms = inheritedValues(name, defaultDurability);
    const own = configs[name];
    if (own !== undefined) synonyms.unshift({ name, value: own, source: 'topic' });
    return { ...synonyms[0]!, name, type: rule.type, readOnly: false, documentation, synonyms };
  });
}

function readSettings(configs: Configs): TopicSettings {
  const limit = (name: string): number => {
    const value = Number(valueOf(configs, name));
    return value < 0 || value > Number.MAX_SAFE_INTEGER ? Infinity : value;
  };
  const freesAcked = valueOf(configs, 'weir.retention') === 'acked';
  const schemaRules = ['key', 'value']
    .map((part) => [part, valueOf(configs, `weir.schema.${part}`)] as const)
    .filter(([, rule]) => rule !== 'none');
  return {
    schemaRules: schemaRules.length > 0 ? Object.fromEntries(schemaRules) : undefined,
    freesAcked,
    maxBacklog: limit('weir.max.backlog'),
    deletes: splitList(valueOf(configs, 'cleanup.policy')).includes('delete'),
    compacts: splitList(valueOf(configs, 'cleanup.policy')).includes('compact'),
    deleteRetentionMs: limit('delete.retention.ms'),
    minCompactionLagMs: limit('min.compaction.lag.ms'),
    maxCompactionLagMs: limit('max.compaction.lag.ms'),
    minDirtyRatio: limit('min.cleanable.dirty.ratio'),
    retentionMs: freesAcked ? Infinity : limit('retention.ms'),
    retentionBytes: freesAcked ? Infinity : limit('retention.bytes'),
    segmentMs: limit('segment.ms'),
    maxBatchBytes: limit('max.message.bytes'),
    timestampType: valueOf(configs, 'message.timestamp.type'),
    maxTimestampBehindMs: limit('message.timestamp.before.max.ms'),
    maxTimestampAheadMs: limit('message.timestamp.after.max.ms'),
  };
}

/** Rows are immutable, so a row's settings are read once. */
const settingsByRow = new WeakMap<TopicRow, TopicSettings>();

export function settingsOf(topic: TopicRow): TopicSettings {
  let settings = settingsByRow.get(topic);
  if (!settings) settingsByRow.set(topic, (settings = readSettings(topic.configs)));
  return settings;
}

/** Undefined for a coordinator slot, and once the topic is deleted. */
export function settingsOfShard(view: View, shardId: number): TopicSettings | undefined {
  const topicId = view.shards.get(shardId)?.topicId;
  const topic = topicId ? view.topics.get(topicId) : undefined;
  return topic && settingsOf(topic);
}
